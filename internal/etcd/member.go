package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
)

const (
	// readTimeout covers an election, and is what a cut-off member costs.
	readTimeout = 10 * time.Second
	// hashTimeout is for a scan of the whole database.
	hashTimeout = 2 * time.Minute
	// stallTimeout is how long a snapshot may send nothing.
	stallTimeout = 30 * time.Second
)

// Member is a connection to one member, and never to another in its place. Once
// it has broken, dial again.
type Member struct {
	Pod string

	conn   *grpc.ClientConn
	tunnel *kube.Tunnel
}

// Close ends the port-forward.
func (m *Member) Close() {
	_ = m.conn.Close()
	_ = m.tunnel.Close()
}

// Revision makes a linearizable read, so it fails on a member that has no quorum.
func (m *Member) Revision(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	answer, err := pb.NewKVClient(m.conn).Range(ctx, &pb.RangeRequest{Key: []byte("health"), CountOnly: true})
	return answer.GetHeader().GetRevision(), m.fail("a linearizable read", err)
}

// Status is a member's own view, which needs no quorum and may be behind.
type Status struct {
	ID       uint64
	Version  string
	Revision int64
	// Size is that of its database, in bytes.
	Size int64
}

// Status asks the member about itself.
func (m *Member) Status(ctx context.Context) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	answer, err := pb.NewMaintenanceClient(m.conn).Status(ctx, &pb.StatusRequest{})
	header := answer.GetHeader()
	return Status{
		ID: header.GetMemberId(), Version: answer.GetVersion(), Revision: header.GetRevision(), Size: answer.GetDbSize(),
	}, m.fail("asking for its status", err)
}

// Peers returns the IDs of the members that it counts as its cluster, its own
// among them, in order.
func (m *Member) Peers(ctx context.Context) ([]uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	answer, err := pb.NewClusterClient(m.conn).MemberList(ctx, &pb.MemberListRequest{})
	var ids []uint64
	for _, peer := range answer.GetMembers() {
		ids = append(ids, peer.ID)
	}
	slices.Sort(ids)
	return ids, m.fail("listing the members", err)
}

// Hash covers a member's keys from its last compaction on. So two can be
// compared only if they were Compacted at the same revision.
type Hash struct {
	Sum       uint32
	Compacted int64
}

// HashKV hashes the member's own copy of the keys, up to a revision.
func (m *Member) HashKV(ctx context.Context, revision int64) (Hash, error) {
	ctx, cancel := context.WithTimeout(ctx, hashTimeout)
	defer cancel()
	answer, err := pb.NewMaintenanceClient(m.conn).HashKV(ctx, &pb.HashKVRequest{Revision: revision})
	return Hash{Sum: answer.GetHash(), Compacted: answer.GetCompactRevision()}, m.fail("hashing its keys", err)
}

// Snapshot writes the member's own copy of the database, and then etcd's
// SHA-256 of that, which it checks. It returns the size and SHA-256 of the whole.
func (m *Member) Snapshot(ctx context.Context, w io.Writer) (size int64, sum string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("nothing came for %s", stallTimeout)) })
	defer stall.Stop()
	stream, err := pb.NewMaintenanceClient(m.conn).Snapshot(ctx, &pb.SnapshotRequest{})
	if err != nil {
		return 0, "", m.fail("starting a snapshot", err)
	}
	size, sum, err = copySnapshot(w, func() ([]byte, error) {
		stall.Reset(stallTimeout)
		chunk, err := stream.Recv()
		stall.Stop()
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return chunk.GetBlob(), err
	})
	return size, sum, m.fail(fmt.Sprintf("the snapshot, after %d bytes", size), err)
}

var errWrite = errors.New("cannot be written")

// copySnapshot hashes each chunk only when the next has come, since the last
// one is the hash.
func copySnapshot(w io.Writer, next func() ([]byte, error)) (size int64, sum string, err error) {
	hash := sha256.New()
	var last []byte
	for {
		chunk, err := next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return size, "", err
		}
		if _, err := w.Write(chunk); err != nil {
			return size, "", fmt.Errorf("%w: %w", errWrite, err)
		}
		hash.Write(last)
		size, last = size+int64(len(chunk)), chunk
	}
	if size == sha256.Size || !bytes.Equal(hash.Sum(nil), last) {
		return size, "", errors.New("it does not end with its own SHA-256")
	}
	hash.Write(last)
	return size, hex.EncodeToString(hash.Sum(nil)), nil
}

// fail names the member and the step, and puts etcd's and the kubelet's own
// words in place of gRPC's.
func (m *Member) fail(step string, err error) error {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[rpctypes.EtcdError](rpctypes.Error(err)); ok {
		err = known
	} else if s, ok := status.FromError(err); ok {
		err = errors.New(s.Message())
	}
	select {
	case complaint := <-m.tunnel.Complaint:
		if complaint != "" {
			err = fmt.Errorf("%w (the kubelet says: %s)", err, complaint)
		}
	default:
	}
	return fmt.Errorf("%s: %s: %w", m.Pod, step, err)
}

// StatusOf asks the member in one Pod, which needs no quorum.
func StatusOf(ctx context.Context, c *kube.Client, controlPlane, pod string) (Status, error) {
	dialer, err := NewDialer(ctx, c, controlPlane)
	if err != nil {
		return Status{}, err
	}
	member, err := dialer.Dial(ctx, pod)
	if err != nil {
		return Status{}, err
	}
	defer member.Close()
	return member.Status(ctx)
}
