package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

// hashAttempts outlasts a compaction, which the API server makes every five minutes.
const hashAttempts = 3

// Comparison says whether some members are one etcd. They are if all but
// Revision and Hash is empty.
type Comparison struct {
	// Revision is where those that serve all have this Hash.
	Revision int64
	Hash     uint32
	// Split says how they are known to be separate clusters.
	Split string
	// Differ says how they are known to hold different data.
	Differ string
	// NotServing has an error for each member that was reached and failed a
	// linearizable read. The others are compared without it.
	NotServing []error
	// Unknown is why some or all of them could not be compared.
	Unknown error
}

// Err is nil if the members are proved to be one etcd.
func (c Comparison) Err() error {
	switch {
	case c.Split != "":
		return errors.New("etcd's members are separate clusters: " + c.Split)
	case c.Differ != "":
		return errors.New("etcd's members hold different data: " + c.Differ)
	}
	return errors.Join(errors.Join(c.NotServing...), c.Unknown)
}

// Compare tells whether the members in some Pods are one cluster with one set of
// data. Neither follows from their health: members that were restored apart can
// be healthy, and have the same cluster ID.
func Compare(ctx context.Context, client *kube.Client, controlPlane string, pods []string) Comparison {
	d, err := NewDialer(ctx, client, controlPlane)
	if err != nil {
		return Comparison{Unknown: err}
	}
	var serving []*Member
	var notServing, unknown []error
	for _, pod := range pods {
		member, err := d.Dial(ctx, pod)
		if err != nil {
			unknown = append(unknown, err)
			continue
		}
		defer member.Close()
		if _, err := member.Revision(ctx); err != nil {
			notServing = append(notServing, err)
			continue
		}
		serving = append(serving, member)
	}
	var c Comparison
	switch {
	case len(pods) == 0:
		c.Unknown = errors.New("etcd has no Pod")
	case len(serving) > 0:
		if c.Split, c.Unknown = findSplit(ctx, serving); c.Split == "" && c.Unknown == nil {
			c = compareData(ctx, serving)
		}
	}
	c.NotServing, c.Unknown = notServing, errors.Join(append(unknown, c.Unknown)...)
	return c
}

// findSplit looks at who each member takes for its peers. Hashes cannot show a
// split until its parts have been written to.
func findSplit(ctx context.Context, members []*Member) (string, error) {
	ids := make([]uint64, len(members))
	for i, member := range members {
		status, err := member.Status(ctx)
		if err != nil {
			return "", err
		}
		if twin := slices.Index(ids[:i], status.ID); twin >= 0 {
			return fmt.Sprintf("%s and %s both have the member ID %x", members[twin].Pod, member.Pod, status.ID), nil
		}
		ids[i] = status.ID
	}
	for _, member := range members {
		peers, err := member.Peers(ctx)
		if err != nil {
			return "", err
		}
		for i, id := range ids {
			if !slices.Contains(peers, id) {
				return fmt.Sprintf("%s does not count %s among its members", member.Pod, members[i].Pod), nil
			}
		}
	}
	return "", nil
}

func compareData(ctx context.Context, members []*Member) (c Comparison) {
	for range hashAttempts {
		if c = compareOnce(ctx, members); !errors.Is(c.Unknown, rpctypes.ErrCompacted) {
			break
		}
	}
	return c
}

func compareOnce(ctx context.Context, members []*Member) Comparison {
	// In one etcd, no linearizable read gives less than an earlier one. So this
	// round, which ends where it began, finds a member that lacks writes.
	round := append(slices.Clone(members), members[0])
	revisions := make([]int64, len(round))
	for i, member := range round {
		var err error
		if revisions[i], err = member.Revision(ctx); err != nil {
			return Comparison{Unknown: err}
		}
		if i > 0 && revisions[i] < revisions[i-1] {
			return Comparison{
				Differ: fmt.Sprintf("%s is at revision %d, and %s only at %d", round[i-1].Pod, revisions[i-1],
					member.Pod, revisions[i]),
			}
		}
	}
	revision := revisions[0]
	hashes := make([]Hash, len(members))
	listed := make([]string, len(members))
	for i, member := range members {
		var err error
		if hashes[i], err = member.HashKV(ctx, revision); err != nil {
			return Comparison{Unknown: err}
		}
		if hashes[i].Compacted != hashes[0].Compacted {
			return Comparison{Unknown: fmt.Errorf("%s was compacted at revision %d and %s at %d: %w",
				members[0].Pod, hashes[0].Compacted, member.Pod, hashes[i].Compacted, rpctypes.ErrCompacted)}
		}
		listed[i] = fmt.Sprintf("%d on %s", hashes[i].Sum, member.Pod)
	}
	if len(slices.Compact(hashes)) > 1 {
		return Comparison{Differ: fmt.Sprintf("the hash at revision %d is %s", revision, strings.Join(listed, ", "))}
	}
	return Comparison{Revision: revision, Hash: hashes[0].Sum}
}
