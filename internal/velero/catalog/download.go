package catalog

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"github.com/vmware-tanzu/velero/pkg/cmd/util/cacert"
)

var (
	// ErrGone is wrapped by the error for a file that the object store lacks.
	ErrGone = errors.New("the object store does not have it")
	// ErrNoAccess matches every other error of a download. It
	// says nothing about the backup itself.
	ErrNoAccess = errors.New("no access to the backup")
)

// NoAccess makes an error match ErrNoAccess.
func NoAccess(err error) error { return accessError{err} }

type accessError struct{ error }

func (e accessError) Unwrap() error        { return e.error }
func (e accessError) Is(target error) bool { return target == ErrNoAccess }

// download does not use Velero's own downloader, whose errors hold the signed
// URL and whose one timeout also ends a large download that is going well.
// With peek it asks for one byte, since a URL that is signed for GET allows no HEAD.
func (v *Velero) download(
	ctx context.Context, backup *velerov1.Backup, kind velerov1.DownloadTargetKind, peek bool,
) (io.ReadCloser, error) {
	transport, err := v.transport(ctx, backup)
	if err != nil {
		return nil, err
	}
	signed, err := v.signedURL(ctx, backup, kind)
	if err != nil {
		return nil, err
	}
	ctx, body := watch(ctx, v.StallTimeout)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, signed, nil)
	if err != nil {
		body.Close()
		return nil, errors.New("Velero gave a download URL that does not parse; check the storage location's publicUrl")
	}
	if peek {
		request.Header.Set("Range", "bytes=0-0")
	}
	response, err := (&http.Client{Transport: transport}).Do(request) //nolint:bodyclose // watchedBody closes it
	if err != nil {
		body.Close()
		return nil, downloadError(request.URL.Host, err)
	}
	body.body = response.Body
	if response.StatusCode == http.StatusOK || peek && response.StatusCode == http.StatusPartialContent {
		return body, nil
	}
	// The text of an S3 error repeats the signature, so it is left unread.
	body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, ErrGone
	}
	return nil, storeError{fmt.Errorf("%s answered %s; check the credential of storage location %s", request.URL.Host,
		response.Status, backup.Spec.StorageLocation)}
}

func downloadError(host string, err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("downloading from %s: %w; give the object store's CA with --cacert, "+
			"or else --insecure-object-store", host, err)
	}
	return storeError{fmt.Errorf("downloading from %s: %w; this machine must reach the object store, "+
		"at the storage location's publicUrl if it has one", host, err)}
}

func (v *Velero) transport(ctx context.Context, backup *velerov1.Backup) (*http.Transport, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	// Whoever may not read the location can still download from a store with a public CA.
	if bundle, err := cacert.GetCACertFromBackup(ctx, v.Client, backup.Namespace, backup); err == nil {
		roots.AppendCertsFromPEM([]byte(bundle))
	}
	bundle, err := v.caBundle()
	if err != nil {
		return nil, err
	}
	roots.AppendCertsFromPEM(bundle)
	// A plugin has no flags, so it does as the location tells Velero to.
	insecure, location := v.InsecureTLS, &velerov1.BackupStorageLocation{}
	if v.inPlugin && v.Client.Get(ctx, v.Source(backup).locationKey(), location) == nil {
		insecure, _ = strconv.ParseBool(location.Spec.Config["insecureSkipTLSVerify"])
	}
	return &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{RootCAs: roots, InsecureSkipVerify: insecure, MinVersion: tls.VersionTLS12},
	}, nil
}

// caBundle returns the content of CAFile, or nil if none was given.
func (v *Velero) caBundle() ([]byte, error) {
	if v.CAFile == "" {
		return nil, nil
	}
	bundle, err := os.ReadFile(v.CAFile)
	if err != nil {
		return nil, fmt.Errorf("--cacert: %w", err)
	}
	if !x509.NewCertPool().AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("--cacert: %s holds no PEM certificate", v.CAFile)
	}
	return bundle, nil
}

// watchedBody gives up on a download that has stalled.
type watchedBody struct {
	body         io.ReadCloser
	timer        *time.Timer
	stallTimeout time.Duration
	cancel       context.CancelCauseFunc
	broke        atomic.Bool
}

// blame keeps a download that broke off from passing for a damaged file.
func blame(file io.Reader, err error) error {
	if body, downloaded := file.(*watchedBody); downloaded && err != nil && body.broke.Load() {
		return accessError{storeError{err}}
	}
	return err
}

// watch returns the context to make the request with.
func watch(ctx context.Context, stallTimeout time.Duration) (context.Context, *watchedBody) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(stallTimeout, func() {
		cancel(fmt.Errorf("the object store sent nothing for %s", stallTimeout))
	})
	return ctx, &watchedBody{timer: timer, stallTimeout: stallTimeout, cancel: cancel}
}

func (w *watchedBody) Read(p []byte) (int, error) {
	w.timer.Reset(w.stallTimeout)
	defer w.timer.Stop()
	n, err := w.body.Read(p)
	if err != nil && err != io.EOF {
		w.broke.Store(true)
	}
	return n, err
}

func (w *watchedBody) Close() error {
	w.timer.Stop()
	w.cancel(nil)
	if w.body == nil {
		return nil
	}
	return w.body.Close()
}
