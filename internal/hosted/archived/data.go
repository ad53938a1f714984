package archived

import (
	"encoding/base64"
	"hash/maphash"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// Credential is one certificate or kubeconfig.
type Credential struct {
	Key  string
	Kind pki.Kind
	pki.State
}

// data reads a Secret or ConfigMap. Whose it is shows only at the archive's end,
// so it keeps no value but one that could be an AES-CBC key.
func (l *loader) data(id ordering.ID, json string) *Facts {
	var facts Facts
	var data, binaryData gjson.Result
	immutable := false
	gjson.Parse(json).ForEach(func(field, content gjson.Result) bool {
		switch field.Str {
		case "type":
			if content.Str != "Opaque" {
				facts.SecretType = strings.Clone(content.Str)
			}
		case "immutable":
			immutable = content.Bool()
		case "data":
			data = content
		case "binaryData":
			binaryData = content
		}
		return true
	})
	if len(json) > maxDataKeys &&
		!l.within(id, countKeys(data)+countKeys(binaryData), maxDataKeys, "the number of its keys") {
		return nil
	}
	data.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case hypershift.AESKeyField:
			if id.GroupResource == hypershift.Secrets && len(value.Str) <= base64.StdEncoding.EncodedLen(32) {
				facts.json = `{"data":{"` + hypershift.AESKeyField + `":` + strconv.Quote(value.Str) + `}}`
			}
		case "ca.key", "service-account.key":
			facts.Signer = value.Str != ""
		}
		// An empty certificate is a slot that an operator has yet to fill.
		if kind := pki.KindOf(id.Name, key.Str); kind != pki.None && value.Str != "" {
			facts.Credentials = append(facts.Credentials,
				Credential{strings.Clone(key.Str), kind, l.inspect(id, kind, value.Str)})
		}
		return true
	})
	if signer, is := hosted.SignerNamed(id.Name); is && id.GroupResource == hypershift.Secrets {
		values := stringMap(data)
		facts.Signer, facts.flaw = values[signer.Private] != "", pki.SignerFlaw(signer, values)
	}
	if facts.json != "" || facts.Signer || l.Contents && (immutable || id.GroupResource == hypershift.ConfigMaps) {
		facts.digest = hosted.Digest(stringMap(data))
	}
	if _, is := hosted.SignerNamed(id.Name); is && facts.Signer && id.GroupResource == hypershift.Secrets {
		if metadata := decode(id, `{"metadata":`+gjson.Get(json, "metadata").Raw+`}`); metadata != nil {
			facts.dated = new(hosted.Content{Digest: facts.digest}.Dated(metadata))
		}
	}
	if facts.Immutable = immutable && l.Contents; facts.Immutable {
		facts.binaryDigest = hosted.Digest(stringMap(binaryData))
	}
	if facts.digest == "" && facts.flaw == "" && facts.SecretType == "" && facts.Credentials == nil {
		return nil
	}
	return new(facts)
}

func countKeys(values gjson.Result) (n int) {
	values.ForEach(func(_, _ gjson.Result) bool {
		n++
		return true
	})
	return n
}

func stringMap(values gjson.Result) map[string]string {
	data := map[string]string{}
	values.ForEach(func(key, value gjson.Result) bool {
		data[key.Str] = value.Str
		return true
	})
	return data
}

// ChangedFields returns those of data and binaryData in which a live object
// differs from an Immutable one.
func (f Facts) ChangedFields(live *unstructured.Unstructured) (fields []string) {
	if hosted.DigestOf(live) != f.digest {
		fields = append(fields, "data")
	}
	if binaryData, _, _ := unstructured.NestedStringMap(live.Object, "binaryData"); hosted.Digest(binaryData) != f.binaryDigest {
		fields = append(fields, "binaryData")
	}
	return fields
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
