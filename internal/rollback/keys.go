package rollback

import (
	"crypto/sha256"
	"fmt"
)

// digestOf is what a record keeps of a key. It is "" for none.
func digestOf(key []byte) string {
	if len(key) == 0 {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(key))
}
