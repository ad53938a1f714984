package archived

import (
	"encoding/base64"
	"hash/maphash"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// EncryptionKey is the key of a Secret under which HyperShift looks for an
// AES-CBC key.
const EncryptionKey = "key"

// Credential is one certificate or kubeconfig.
type Credential struct {
	Key  string
	Kind pki.Kind
	pki.State
}

// data reads a Secret or ConfigMap. It keeps the object whole if it is
// immutable, which a preview must compare, or if it could be an AES-CBC key.
func (l *loader) data(id ordering.ID, json string) *Facts {
	var facts Facts
	keep := false
	gjson.Parse(json).ForEach(func(field, content gjson.Result) bool {
		switch field.Str {
		case "type":
			if content.Str != "Opaque" {
				facts.SecretType = strings.Clone(content.Str)
			}
		case "immutable":
			keep = keep || content.Bool()
		case "data":
			content.ForEach(func(key, value gjson.Result) bool {
				switch key.Str {
				case EncryptionKey:
					keep = keep || len(value.Str) <= base64.StdEncoding.EncodedLen(32)
				case "ca.key", "service-account.key":
					facts.Signer = value.Str != ""
				}
				// An empty certificate is a slot that an operator has yet to fill.
				if kind := pki.KindOf(id.Name, key.Str); kind != pki.None && value.Str != "" {
					facts.Credentials = append(facts.Credentials, Credential{strings.Clone(key.Str), kind, l.inspect(id, kind, value.Str)})
				}
				return true
			})
		}
		return true
	})
	if keep {
		facts.json = withoutManagedFields(json)
	}
	if keep || facts.Signer {
		facts.digest = digest(json)
	}
	if !keep && !facts.Signer && facts.SecretType == "" && facts.Credentials == nil {
		return nil
	}
	kept := facts
	return &kept
}

func digest(json string) string {
	data := map[string]string{}
	gjson.Get(json, "data").ForEach(func(key, value gjson.Result) bool {
		data[key.Str] = value.Str
		return true
	})
	return hosted.Digest(data)
}

func (l *loader) inspect(id ordering.ID, kind pki.Kind, value string) pki.State {
	sum := maphash.String(l.seed, value) + uint64(kind)
	if id.GroupResource == hypershift.Secrets {
		sum = ^sum
	}
	state, known := l.inspected[sum]
	if known {
		return state
	}
	if id.GroupResource != hypershift.Secrets {
		state = pki.Inspect(kind, []byte(value))
	} else if decoded, err := base64.StdEncoding.DecodeString(value); err == nil {
		state = pki.Inspect(kind, decoded)
	} else {
		state.Flaw = "is not base64"
	}
	l.inspected[sum] = state
	return state
}
