// Package fill puts one database on the volumes of all of etcd's members, so that
// they start as one cluster: a snapshot, or the newest that one of them has.
// etcd's StatefulSet runs a script in etcd's place meanwhile, which gives the
// script etcd's image, security context and placement.
// All state is in the cluster, so any process can finish what another began.
package fill

import (
	"crypto/rand"
	"strings"
	"time"
)

// Action is what is done to each member's volume.
type Action string

// The actions, as fill.sh names them.
const (
	// Fill refuses a volume that has data.
	Fill Action = "fill"
	// Replace is Fill that moves the data to Job.Kept.
	Replace Action = "replace"
	// PutBack takes back a Replace of the same ID, however far that came. Data
	// that etcd has served since moves to Job.Undone.
	PutBack Action = "put-back"
	// ExpectKept changes nothing. It fails on a volume that lacks Job.Kept.
	ExpectKept Action = "expect-kept"
	// Inspect asks each volume for its database, and then turns into seed, which
	// gives every member a copy of the newest sound one.
	Inspect Action = "inspect"
	seed    Action = "seed"
	// serve is what a Pod does after seed, and no job's action.
	serve Action = "serve"
)

// Job is one action on every member. It is stored, so add to it only.
type Job struct {
	// ID tells this job's data from any other. Two members that are filled under
	// one ID belong to one etcd, so Snapshot and Bump must not change under it.
	ID      string `json:"id"`
	Action  Action `json:"action"`
	Members int    `json:"members"`
	// Snapshot is for Fill and Replace. Bump is added to the database's revision.
	Snapshot Snapshot `json:"snapshot,omitzero"`
	Bump     int64    `json:"bump,omitempty"`
	// Donor is for seed.
	Donor Donor `json:"donor,omitzero"`
}

// Snapshot is a file in a backup's storage location.
type Snapshot struct {
	Key  string `json:"key"`
	Size int64  `json:"size"`
	// SHA256 is "" unless the backup recorded it. etcd checks its own hash anyway.
	SHA256 string `json:"sha256,omitempty"`
}

// NewID returns an ID for a Job.
func NewID() string { return strings.ToLower(rand.Text()[:8]) }

// Kept is the folder, beside etcd's on each volume, to which Replace moves the old data.
func (j Job) Kept() string { return "before-rollback-" + j.ID }

// Undone is the folder to which PutBack moves the newer data.
func (j Job) Undone() string { return "undone-rollback-" + j.ID }

func (j Job) downloads() bool { return j.Action == Fill || j.Action == Replace }

// MinBump is the bump that etcd's and OpenShift's own procedures use.
const MinBump = 1_000_000_000

// Bump returns a bump past any revision that clients can have seen since a
// snapshot of that age. It grows faster than any etcd is written to, so it also
// passes an earlier restore, which a fixed number would not.
func Bump(age time.Duration) int64 { return max(MinBump, age.Microseconds()) }
