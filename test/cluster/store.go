package cluster

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// Store is an S3 server with one bucket, in memory. It checks the signature
// and expiry of every request, presigned ones too.
type Store struct {
	Client               *s3.Client
	URL, Region, Bucket  string
	AccessKey, SecretKey string
}

// StartStore starts a store for t alone. Most tests use SharedStore.
func StartStore(t T) *Store {
	t.Helper()
	return StartStoreAt(t, freeAddresses(t, 1)[0])
}

// StartStoreAt is StartStore on a given host and port.
func StartStoreAt(t T, address string) *Store {
	t.Helper()
	binary := s3Server.path(t)
	s := &Store{URL: "http://" + address, Region: "us-east-1", Bucket: "velero", AccessKey: "LOCALTESTACCESSKEY", SecretKey: rand.Text()}
	s.Client = s3.New(s3.Options{
		BaseEndpoint: &s.URL, Region: s.Region, UsePathStyle: true, RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(s.AccessKey, s.SecretKey, ""),
	})
	cmd := exec.Command(binary, "-listen", address, "-bucket", s.Bucket, "-access-key", s.AccessKey, "-secret-key", s.SecretKey)
	startProcess(t, cmd, filepath.Join(TempDir(t), "s3.log")).await(t, func() error {
		_, err := s.Client.HeadBucket(t.Context(), &s3.HeadBucketInput{Bucket: &s.Bucket})
		return err
	})
	return s
}

// Credentials returns the store's keys as an AWS credentials file.
func (s *Store) Credentials() []byte {
	return fmt.Appendf(nil, "[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", s.AccessKey, s.SecretKey)
}

// Get returns an object's content.
func (s *Store) Get(t T, key string) []byte {
	t.Helper()
	object, err := s.Client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: &s.Bucket, Key: &key})
	if err != nil {
		t.Fatalf("reading %s from the store: %v", key, err)
	}
	defer object.Body.Close()
	content, err := io.ReadAll(object.Body)
	Must(t, err)
	return content
}

// Put creates or replaces an object.
func (s *Store) Put(t T, key string, content []byte) {
	t.Helper()
	_, err := s.Client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: &s.Bucket, Key: &key, Body: bytes.NewReader(content)})
	Must(t, err)
}

// Delete removes an object.
func (s *Store) Delete(t T, key string) {
	t.Helper()
	_, err := s.Client.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: &s.Bucket, Key: &key})
	Must(t, err)
}

// List returns the keys that start with prefix.
func (s *Store) List(t T, prefix string) []string {
	t.Helper()
	var keys []string
	for pages := s3.NewListObjectsV2Paginator(s.Client, &s3.ListObjectsV2Input{Bucket: &s.Bucket, Prefix: &prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(t.Context())
		Must(t, err)
		for _, object := range page.Contents {
			keys = append(keys, *object.Key)
		}
	}
	return keys
}

// Through returns the store at an address of its own, where each request goes to intercept
// first. That returns the status to refuse it with, or 0.
func (s *Store) Through(t T, intercept func(*http.Request) int) *Store {
	t.Helper()
	behind, err := url.Parse(s.URL)
	Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(behind)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := intercept(r); status != 0 {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(status)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	through := *s
	through.URL = front.URL
	return &through
}

// Env returns the variables with which AWS's SDK finds the store.
func (s *Store) Env() []string {
	return []string{"AWS_ACCESS_KEY_ID=" + s.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.SecretKey, "AWS_ENDPOINT_URL=" + s.URL}
}
