package rollback

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// liveKeys returns a live cluster's AES-CBC keys, the active one last.
func liveKeys(ctx context.Context, c *kube.Client, cluster hypershift.Cluster) (keys [][]byte, err error) {
	set, id := hosted.NewSet(), ordering.IDOf(cluster.Unstructured)
	set.Objects[id] = cluster.Unstructured
	for _, key := range set.View(id).EncryptionKeys() {
		secret, err := c.Find(ctx, key)
		if err != nil {
			return nil, err
		}
		keys = append(keys, hypershift.AESKeyIn(secret))
	}
	return keys, nil
}

// digestOf is what a record keeps of a key. It is "" for none.
func digestOf(key []byte) string {
	if len(key) == 0 {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(key))
}
