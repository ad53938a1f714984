package archived

import (
	"fmt"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// These limits are on the objects that the loader parses, all of which an API server
// keeps in etcd. That stores 1.5 MiB, of a request of 3 MiB. Velero does not indent.
const (
	// JSON spells a byte of protobuf with six at most, as in \u003c.
	maxObjectBytes = 10 << 20
	// A key of a Secret or ConfigMap takes nine bytes of protobuf, once there are this many.
	maxDataKeys = 200_000
	// Decoded, a real HostedCluster takes 0.2 MiB, and 1.5 MiB of such fields would take 14.
	maxDecodedObject = 16 << 20
	// A view holds all of its cluster's objects decoded. This is room for about a thousand pools.
	maxDecodedCluster = 64 << 20
	// Few real objects leave more than ordinaryBytes in an Inventory. The rest share maxExtraBytes.
	ordinaryBytes, maxExtraBytes = 32 << 10, 64 << 20
)

// decodedSize estimates the memory that decoding takes, without decoding. It counts
// inside strings too, since annotations hold JSON that is decoded in its turn.
func decodedSize(json string) int {
	const perMap, perEmptyMap, perValue = 350, 64, 32
	maps, empty := strings.Count(json, "{")+strings.Count(json, `\u007`), strings.Count(json, "{}")
	values := strings.Count(json, ",") + strings.Count(json, "[")
	return len(json) + (maps-empty)*perMap + empty*perEmptyMap + values*perValue
}

// keptSize estimates the memory that the Facts keep.
func (f *Facts) keptSize() int {
	const perEdge, perCredential = 512, 256
	size := len(f.json) + len(f.SecretType)
	for _, edge := range f.edges {
		size += perEdge
		for _, end := range []ordering.ID{edge.From, edge.To} {
			size += len(end.Group) + len(end.Resource) + len(end.Namespace) + len(end.Name)
		}
	}
	for _, value := range f.Credentials {
		size += perCredential + len(value.Key) + len(value.Server)
	}
	if m := f.Machine; m != nil {
		size += len(m.Pool) + len(m.Set) + len(m.ProviderID) + len(m.Infrastructure) + len(m.Node)
	}
	return size
}

// within reports whether an amount is within its limit, and else refuses the archive.
func (l *loader) within(id ordering.ID, amount, limit int, what string) bool {
	if amount > limit && l.refusal == nil {
		l.refusal = fmt.Errorf("%s: %s is %d, more than %d: %w", id, what, amount, limit, archive.ErrLimit)
	}
	return amount <= limit
}

func (l *loader) mayDecode(id ordering.ID, json string) bool {
	return l.within(id, decodedSize(json), maxDecodedObject, "the memory to decode its values, in bytes,")
}

// chargeCluster counts an object that the view of a control plane's cluster will hold decoded.
func (l *loader) chargeCluster(id ordering.ID, controlPlane, json string) {
	l.decoded[controlPlane] += decodedSize(json)
	l.within(id, l.decoded[controlPlane], maxDecodedCluster, "the memory to decode its cluster's objects, in bytes,")
}

func (l *loader) chargeArchive(id ordering.ID, facts *Facts) {
	l.extra += max(0, facts.keptSize()-ordinaryBytes)
	l.within(id, l.extra, maxExtraBytes, "the memory to keep the backup's oversized objects, in bytes,")
}
