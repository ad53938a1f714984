// Package operation says how far an asynchronous Velero operation has come.
package operation

import "errors"

// Progress is the answer to one poll.
type Progress struct {
	Done bool
	// Note is what `velero describe --details` shows.
	Note string
	// Completed of Total count Units, for an operation that has parts.
	Completed, Total int64
	Units            string
	// Failures make a Backup or Restore PartiallyFailed, once it is Done.
	Failures []string
}

// Pending reports an operation as still running.
func Pending(note string) Progress { return Progress{Note: note} }

// Finished reports an operation's end, with its failures if there are any.
func Finished(note string, failures ...string) Progress {
	return Progress{Done: true, Note: note, Failures: failures}
}

// ErrFinal marks an error that no later poll can get past. After any other
// that the API server does not give as a refusal, the operation is polled again.
var ErrFinal = errors.New("waiting will not help")
