// Package kopia reads files from the repositories in which Velero's data mover
// and file-system backup keep volumes. It runs the kopia command: as a library,
// kopia needs a replace directive, which would break `go install`.
package kopia

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/objectstore"
)

// FormatFile is in the folder of every repository.
const FormatFile = "kopia.repository"

var (
	// ErrNotInstalled is the error for a PATH without kopia.
	ErrNotInstalled = errors.New("kopia is not on PATH")
	// ErrPassword is the error for a password that does not open the repository.
	ErrPassword = errors.New("the password does not open it")
	// ErrNoSnapshot is the error for an ID that the repository does not know.
	ErrNoSnapshot = errors.New("the repository does not have it")
	// ErrNoFile is the error for a path that a snapshot does not have.
	ErrNoFile = errors.New("the volume did not have it")
	// ErrBroken is wrapped by the error for data that the repository has lost.
	ErrBroken = errors.New("part of the repository is missing or damaged")
)

// broken matches what kopia says of lost or altered data. Its exit code is
// always 1, and any other failure may be the network's.
var broken = regexp.MustCompile(`missing blob|(BLOB|content|object) not found|invalid checksum|message authentication failed|invalid blob offset or length|invalid format blob`)

// Repository is one repository, opened read-only.
type Repository struct {
	program, password string
	storage           objectstore.KopiaStorage
	// roots holds the top folder of each snapshot, by its ID.
	roots map[string]string
}

// Find returns the path of the kopia command.
func Find() (string, error) {
	program, err := exec.LookPath("kopia")
	if err != nil {
		return "", ErrNotInstalled
	}
	return program, nil
}

// Open reads a repository's list of snapshots.
func Open(ctx context.Context, program string, storage objectstore.KopiaStorage, password string) (*Repository, error) {
	r := &Repository{program: program, password: password, storage: storage, roots: map[string]string{}}
	var out bytes.Buffer
	if err := r.run(ctx, &out, "snapshot", "list", "--all", "--json"); err != nil {
		return nil, err
	}
	var snapshots []struct {
		ID        string
		RootEntry struct{ Obj string }
	}
	if err := json.Unmarshal(out.Bytes(), &snapshots); err != nil {
		return nil, fmt.Errorf("%s printed no list of snapshots: %w", program, err)
	}
	for _, snapshot := range snapshots {
		r.roots[snapshot.ID] = snapshot.RootEntry.Obj
	}
	return r, nil
}

// Verify sees that the store has every part of a snapshot. It downloads no file.
func (r *Repository) Verify(ctx context.Context, snapshot string) error {
	if r.roots[snapshot] == "" {
		return ErrNoSnapshot
	}
	return r.run(ctx, io.Discard, "snapshot", "verify", "--", snapshot)
}

// Copy writes one file of a snapshot to out.
func (r *Repository) Copy(ctx context.Context, out io.Writer, snapshot, path string) error {
	if r.roots[snapshot] == "" {
		return ErrNoSnapshot
	}
	return r.run(ctx, out, "show", "--", r.roots[snapshot]+"/"+path)
}

// run writes the config itself. `kopia repository connect` would put the S3
// credential on disk, start a cache there, and ask GitHub for updates.
func (r *Repository) run(ctx context.Context, out io.Writer, args ...string) error {
	dir, err := os.MkdirTemp("", "kopia-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	config, err := json.Marshal(struct {
		Storage  objectstore.KopiaStorage `json:"storage"`
		ReadOnly bool                     `json:"readonly"`
	}{r.storage, true})
	configFile := filepath.Join(dir, "repository.config")
	if err := errors.Join(err, os.WriteFile(configFile, config, 0o600)); err != nil {
		return err
	}

	cmd := exec.CommandContext(ctx, r.program, args...)
	// The user's own settings are for another repository.
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "KOPIA_") })
	cmd.Env = slices.Concat(inherited, r.storage.Env, []string{
		"KOPIA_CONFIG_PATH=" + configFile, "KOPIA_PASSWORD=" + r.password, "KOPIA_LOG_DIR=" + dir,
		"KOPIA_CHECK_FOR_UPDATES=false",
	})
	if r.storage.CA != nil {
		bundle := filepath.Join(dir, "ca.pem")
		if err := os.WriteFile(bundle, r.storage.CA, 0o600); err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+bundle)
	}
	var stderr strings.Builder
	cmd.Stdout, cmd.Stderr = out, &stderr
	if err := cmd.Run(); err == nil {
		return nil
	} else if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if stderr.Len() == 0 {
		return fmt.Errorf("%s: %w", r.program, err)
	}
	return classify(stderr.String())
}

func classify(stderr string) error {
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	switch damage := slices.IndexFunc(lines, broken.MatchString); {
	case strings.Contains(stderr, "invalid repository password"):
		return ErrPassword
	case damage >= 0:
		return fmt.Errorf("%w (kopia says: %s)", ErrBroken, lines[damage])
	case strings.Contains(stderr, "entry not found"):
		return ErrNoFile
	}
	return fmt.Errorf("kopia says: %s", lines[len(lines)-1])
}
