package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/archive"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/scope"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// ErrTarballOnly is the answer to a question that a bare tarball cannot settle.
var ErrTarballOnly = errors.New("a tarball does not say")

// Source is one backup: in Velero's care, or on this machine.
type Source struct {
	// Backup is nil for a bare tarball, which does not hold its own Backup object.
	Backup *velerov1.Backup
	velero *Velero
	path   string
	stdin  io.Reader
}

// Source returns a backup that Velero serves.
func (v *Velero) Source(backup *velerov1.Backup) *Source { return &Source{Backup: backup, velero: v} }

// InPlugin returns a backup as a plugin reads it, in Velero's Pod.
func InPlugin(c *kube.Client, backup *velerov1.Backup) *Source {
	return (&Velero{Client: c, Namespace: backup.Namespace, StallTimeout: 30 * time.Second, inPlugin: true}).Source(backup)
}

// IsPath tells a path from the name of a Backup. What exists on disk wins.
func IsPath(arg string) bool {
	if _, err := os.Stat(arg); err == nil || len(validation.IsDNS1123Subdomain(arg)) > 0 {
		return true
	}
	return strings.HasSuffix(arg, ".gz") || strings.HasSuffix(arg, ".tgz") || strings.HasSuffix(arg, ".tar")
}

// Local returns the backup at a path: a tarball, an extracted one, or a copy of
// the backup's folder in the bucket.
func Local(path string, stdin io.Reader) (*Source, error) {
	source := &Source{path: path, stdin: stdin}
	if path == Stdin {
		return source, nil
	}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w file or folder %q", ErrNotFound, path)
	}
	described := filepath.Join(path, "velero-backup.json")
	data, err := os.ReadFile(described)
	if err != nil {
		return source, nil
	}
	if source.Backup, err = decodeBackup(data); err != nil {
		return nil, fmt.Errorf("%s %w; copy it again, or name the tarball beside it", described, err)
	}
	return source, nil
}

// String names the source in an error.
func (s *Source) String() string {
	switch {
	case s.path == Stdin:
		return "standard input"
	case s.path != "":
		return s.path
	}
	return "backup " + s.Backup.Name
}

// Name returns the backup's name, or "" if that is not known.
func (s *Source) Name() string {
	if s.Backup == nil {
		return ""
	}
	return s.Backup.Name
}

// Describe returns what a report says of the backup.
func (s *Source) Describe(objects int) *report.Backup {
	described := &report.Backup{Path: s.path, Objects: objects}
	if b := s.Backup; b != nil {
		described.Name, described.Namespace, described.Started = b.Name, b.Namespace, Started(b)
		described.Phase = string(cmp.Or(b.Status.Phase, velerov1.BackupPhaseNew))
		if b.Status.Expiration != nil {
			described.Expires = b.Status.Expiration.UTC()
		}
	}
	return described
}

// Read streams the backup's objects.
func (s *Source) Read(ctx context.Context, visit archive.Visitor) (summary archive.Summary, err error) {
	limits := archive.DefaultLimits()
	switch {
	case s.path == Stdin:
		summary, err = archive.Read(s.stdin, limits, visit)
	case s.Backup == nil:
		summary, err = archive.ReadPath(s.path, limits, visit)
	default:
		var body io.ReadCloser
		if body, err = s.open(ctx, tarball); err == nil {
			defer body.Close()
			summary, err = archive.Read(body, limits, visit)
			err = blame(body, err)
		}
	}
	if err != nil {
		return summary, fmt.Errorf("%s: %w", s, err)
	}
	return summary, nil
}

// Volumes returns Velero's record of the backup's volumes.
func (s *Source) Volumes(ctx context.Context) ([]Volume, error) {
	return s.kept().volumes.Get(func() ([]Volume, error) {
		return readSideFile[[]Volume](ctx, s, volumeInfo)
	})
}

func readSideFile[Content any](ctx context.Context, s *Source, f file) (Content, error) {
	return retrying(ctx, s, func() (content Content, err error) {
		body, err := s.open(ctx, f)
		if err == nil {
			content, err = decodeSideFile[Content](body)
		}
		return content, blame(body, err)
	})
}

// ListedCluster is a HostedCluster in Velero's list of a backup's objects.
type ListedCluster struct {
	types.NamespacedName
	// Wanted says that the backup is for it, and does not have it only as a neighbour.
	Wanted bool
}

// HostedClusters reads Velero's list of the backup's objects, which is far
// smaller than the tarball.
func (s *Source) HostedClusters(ctx context.Context) ([]ListedCluster, error) {
	return s.kept().objects.Get(func() ([]ListedCluster, error) { return s.listClusters(ctx) })
}

func (s *Source) listClusters(ctx context.Context) ([]ListedCluster, error) {
	byKind, err := readSideFile[map[string][]string](ctx, s, resourceList)
	var clusters []ListedCluster
	namespaces := map[string]bool{}
	for kind, names := range byKind {
		hostedClusters := strings.HasPrefix(kind, hypershift.Group+"/") && strings.HasSuffix(kind, "/HostedCluster")
		for _, name := range names {
			if namespace, _, namespaced := strings.Cut(name, "/"); namespaced {
				namespaces[namespace] = true
			}
			if !hostedClusters {
				continue
			}
			if cluster, ok := hypershift.ParseName(name); ok {
				clusters = append(clusters, ListedCluster{NamespacedName: cluster})
			}
		}
	}
	for i, cluster := range clusters {
		controlPlane := hypershift.ControlPlaneNamespace(cluster.Namespace, cluster.Name)
		clusters[i].Wanted = !scope.NewRestore(&velerov1.Restore{}, s.Backup).IsNeighbour(cluster.Namespace,
			controlPlane, namespaces[controlPlane])
	}
	return clusters, err
}
