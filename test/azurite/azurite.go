// Package azurite runs Azurite, Microsoft's emulator of Azure Blob Storage, on
// loopback with telemetry off. It verifies the signature and expiry of shared
// keys and of SAS URLs. Entra ID is a fake that signs in anyone.
package azurite

import (
	"bufio"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
)

// version is the last that runs on Node.js 20.
const version = "3.35.0"

// Server is a storage account with one container, in memory, over HTTPS.
type Server struct {
	Account, Key, Container string
	// URL is a location's storageAccountURI, and Authority its activeDirectoryAuthorityURI.
	URL, Authority string
	// CACert verifies both, and HTTP trusts it.
	CACert []byte
	HTTP   *http.Client
	Client *azblob.Client
}

// Start starts a server that stops with t, installing Azurite on first use.
// Without npm it skips t, or fails it if CI is true.
func Start(t testing.TB) *Server {
	t.Helper()
	program := install(t)
	entra := startEntra(t)
	s := &Server{
		Account: "account", Container: "velero", Key: base64.StdEncoding.EncodeToString([]byte(rand.Text())),
		Authority: entra.URL, HTTP: entra.Client(),
		CACert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: entra.Certificate().Raw}),
	}

	// Azurite borrows the fake's certificate, which is valid for 127.0.0.1.
	dir := t.TempDir()
	key, err := x509.MarshalPKCS8PrivateKey(entra.TLS.Certificates[0].PrivateKey)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "cert.pem"), s.CACert, 0o600))

	// Node exits when its input closes, so also when the test program is killed.
	cmd := exec.Command("node", "--import", `data:text/javascript,process.stdin.on("end",()=>process.exit()).resume()`, program,
		"--blobHost", "127.0.0.1", "--blobPort", "0", "--disableTelemetry", "--inMemoryPersistence", "--silent",
		"--skipApiVersionCheck", "--oauth", "basic", "--cert", "cert.pem", "--key", "key.pem")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "AZURITE_ACCOUNTS="+s.Account+":"+s.Key)
	s.URL = listen(t, cmd) + "/" + s.Account

	credential, err := azblob.NewSharedKeyCredential(s.Account, s.Key)
	must(t, err)
	s.Client, err = azblob.NewClientWithSharedKeyCredential(s.URL, credential, &azblob.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: s.HTTP}})
	must(t, err)
	_, err = s.Client.CreateContainer(t.Context(), s.Container, nil)
	must(t, err)
	return s
}

// Put creates or replaces a blob.
func (s *Server) Put(t testing.TB, key string, content []byte) {
	t.Helper()
	_, err := s.Client.UploadBuffer(t.Context(), s.Container, key, content, nil)
	must(t, err)
}

// listen starts cmd and returns the address that it says it listens on.
func listen(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	defer time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill() }).Stop()

	var log strings.Builder
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if _, address, ok := strings.Cut(lines.Text(), "successfully listens on "); ok {
			go io.Copy(io.Discard, out) //nolint:errcheck // it only keeps the pipe from filling
			return address
		}
		log.WriteString(lines.Text() + "\n")
	}
	t.Fatalf("Azurite did not start:\n%s", &log)
	return ""
}

// install returns the path of Azurite's blob server in the user's cache.
func install(t testing.TB) string {
	t.Helper()
	if _, err := exec.LookPath("npm"); err != nil {
		const message = "Azurite needs Node.js 20 or later, and npm is not on PATH"
		if os.Getenv("CI") == "true" {
			t.Fatal(message)
		}
		t.Skip(message)
	}
	cache, err := os.UserCacheDir()
	must(t, err)
	dir := filepath.Join(cache, "velero-plugin-for-hypershift", "azurite-"+version)
	program := filepath.Join(dir, "node_modules", "azurite", "dist", "src", "blob", "main.js")
	if _, err := os.Stat(program); err == nil {
		return program
	}

	// The folder gets its name when complete. Of tests that race, the first wins.
	must(t, os.MkdirAll(filepath.Dir(dir), 0o755))
	draft, err := os.MkdirTemp(filepath.Dir(dir), "azurite-draft-")
	must(t, err)
	defer os.RemoveAll(draft)
	npm := exec.CommandContext(t.Context(), "npm", "install", "--prefix", draft, "--ignore-scripts", "--no-audit", "--no-fund", "azurite@"+version)
	if out, err := npm.CombinedOutput(); err != nil {
		t.Fatalf("installing Azurite: %v\n%s", err, out)
	}
	if err := os.Rename(draft, dir); !os.IsExist(err) {
		must(t, err)
	}
	return program
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
