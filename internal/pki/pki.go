// Package pki tells whether the certificates and kubeconfigs in Secrets
// and ConfigMaps decode, and when they expire. It never quotes them: a parser's
// message can, so none is passed on.
package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"strings"
	"time"

	yaml "sigs.k8s.io/yaml/goyaml.v2"
)

// Kind is what a value is meant to hold.
type Kind uint8

// The kinds.
const (
	None Kind = iota
	// Chain is a certificate followed by its issuers. The first one counts.
	Chain
	// Bundle is a set of CAs. It works while one of them does: old ones stay in it.
	Bundle
	Kubeconfig
)

// KindOf goes by the key's name, and the Secret's or ConfigMap's.
func KindOf(object, key string) Kind {
	switch {
	case key == "tls.crt":
		return Chain
	case strings.HasSuffix(key, ".crt"), key == "ca-bundle.pem":
		return Bundle
	case strings.HasSuffix(key, "kubeconfig"), key == "kubeConfig",
		key == "value" && strings.HasSuffix(object, "-kubeconfig"):
		return Kubeconfig
	}
	return None
}

// State is what a value turned out to be.
type State struct {
	// Flaw completes "the value ...", and is empty if the value decodes.
	Flaw string
	// Expires is when it stops working, or zero if it has no certificate.
	Expires time.Time
	// Server is a kubeconfig's API address.
	Server string
}

// Inspect decodes a value.
func Inspect(kind Kind, value []byte) State {
	if kind == Kubeconfig {
		return inspectKubeconfig(value)
	}
	var state State
	for rest := value; ; {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			break
		}
		if block.Type != "CERTIFICATE" {
			continue
		}
		// System bundles hold a few old CAs that Go's parser refuses.
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil && cert.NotAfter.After(state.Expires) {
			state.Expires = cert.NotAfter
		}
		if kind == Chain {
			break
		}
	}
	if state.Expires.IsZero() {
		state.Flaw = "holds no PEM certificate that decodes"
	}
	return state
}

// kubeconfig is decoded straight from YAML: client-go's loader goes by way of
// JSON and a scheme, and a backup can hold thousands.
type kubeconfig struct {
	Clusters []struct {
		Cluster struct {
			Server string `yaml:"server"`
			CA     string `yaml:"certificate-authority-data"`
		} `yaml:"cluster"`
	} `yaml:"clusters"`
	Users []struct {
		User struct {
			Certificate string `yaml:"client-certificate-data"`
		} `yaml:"user"`
	} `yaml:"users"`
}

// maxKubeconfigBytes is what a Secret or ConfigMap can hold. Parsing YAML can take a hundred times its size.
const maxKubeconfigBytes = 1 << 20

func inspectKubeconfig(value []byte) State {
	if len(value) > maxKubeconfigBytes {
		return State{Flaw: "is larger than an API server would store"}
	}
	var config kubeconfig
	if len(bytes.TrimSpace(value)) == 0 || yaml.Unmarshal(value, &config) != nil {
		return State{Flaw: "does not decode as a kubeconfig"}
	}
	if len(config.Clusters) == 0 || config.Clusters[0].Cluster.Server == "" {
		return State{Flaw: "is a kubeconfig that names no server"}
	}
	state := State{Server: config.Clusters[0].Cluster.Server}
	embedded := func(kind Kind, field, encoded string) {
		if encoded == "" {
			return
		}
		decoded, err := base64.StdEncoding.DecodeString(encoded)
		switch cert := Inspect(kind, decoded); {
		case err != nil || cert.Flaw != "":
			state.Flaw = "is a kubeconfig whose " + field + " does not decode"
		case state.Expires.IsZero() || cert.Expires.Before(state.Expires):
			state.Expires = cert.Expires
		}
	}
	for _, entry := range config.Clusters {
		embedded(Bundle, "certificate-authority-data", entry.Cluster.CA)
	}
	for _, entry := range config.Users {
		embedded(Chain, "client-certificate-data", entry.User.Certificate)
	}
	return state
}
