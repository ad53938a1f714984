package objectstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// settings is a location's config, with its references followed.
type settings struct {
	config      map[string]string
	credential  credential
	transport   func(*http.Transport)
	workstation *Workstation // nil in Velero's pod
	ca          []byte
	insecure    bool
	namespace   string
}

func readSettings(
	ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation, p Provider, w *Workstation,
	route func(*http.Transport),
) (settings, error) {
	s := settings{config: bsl.Spec.Config, workstation: w, namespace: bsl.Namespace}
	var err error
	if s.credential, err = readCredential(ctx, c, bsl, p, w != nil); err != nil {
		return s, err
	}
	if s.insecure, err = s.flag("insecureSkipTLSVerify"); err != nil {
		return s, err
	}
	roots, err := s.readRoots(ctx, c, bsl, p)
	if err != nil {
		return s, err
	}
	s.transport = func(t *http.Transport) {
		t.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, InsecureSkipVerify: s.insecure ||
			w != nil && w.InsecureTLS}
		// The AWS SDK renews credentials in the background, beyond any caller's ctx.
		t.ResponseHeaderTimeout = time.Minute
		route(t)
	}
	return s, nil
}

// reachable returns the address at which this machine finds the store.
func (s settings) reachable(own, public string) string {
	if s.workstation != nil && s.workstation.Outside {
		return cmp.Or(public, own)
	}
	return own
}

// token reads the token with which a credential proves a workload's identity.
func (s settings) token(ctx context.Context, file string) ([]byte, error) {
	token, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) && s.workstation != nil && s.workstation.Token != nil {
		return s.workstation.Token(ctx, s.namespace, file)
	}
	return token, err
}

// veleroEnv returns a variable of Velero's pod. A workstation's are for other
// buckets: its endpoint or region would make a snapshot look deleted.
func (s settings) veleroEnv(name string) string {
	if s.workstation != nil {
		return ""
	}
	return os.Getenv(name)
}

// readRoots sets s.ca, and returns the system's CAs with further ones added, or
// nil where there are none.
func (s *settings) readRoots(
	ctx context.Context, c client.Reader, bsl *velerov1.BackupStorageLocation, p Provider,
) (*x509.CertPool, error) {
	var err error
	bundle, origin := bsl.Spec.ObjectStorage.CACert, "spec.objectStorage.caCert"
	if ref := bsl.Spec.ObjectStorage.CACertRef; ref != nil {
		origin = "spec.objectStorage.caCertRef"
		bundle, err = readSecret(ctx, c, bsl.Namespace, ref.Name, ref.Key)
	} else if file := s.veleroEnv("AWS_CA_BUNDLE"); file != "" && p == S3 && len(bundle) == 0 {
		origin = "AWS_CA_BUNDLE"
		bundle, err = os.ReadFile(file)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", origin, err)
	}
	s.ca = bundle
	var local []byte
	if s.workstation != nil {
		// A proxy's CA only adds to the location's, and a stale path must not stop it.
		local, _ = os.ReadFile(os.Getenv("AWS_CA_BUNDLE"))
		local = slices.Concat(local, []byte("\n"), s.workstation.CABundle)
	}
	if len(bundle) == 0 && len(bytes.TrimSpace(local)) == 0 {
		return nil, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(local)
	if len(bundle) > 0 && !roots.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("%s holds no PEM certificate; check that it is not base64-encoded twice", origin)
	}
	return roots, nil
}

func (s settings) flag(key string) (bool, error) {
	value := s.config[key]
	if value == "" {
		return false, nil
	}
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, fmt.Errorf("config.%s is %q; write true or false", key, value)
	}
	return on, nil
}

// endpoint returns a URL of the config with no trailing slash, or "" if unset.
func (s settings) endpoint(key string) (string, error) {
	value := s.config[key]
	if value == "" {
		return "", nil
	}
	u, err := url.Parse(value)
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Host == "" || u.User != nil ||
		strings.ContainsAny(value, "?#") {
		return "", fmt.Errorf("config.%s is %q; write an https:// or http:// URL with no user or query", key,
			printable(value))
	}
	return strings.TrimRight(value, "/"), nil
}
