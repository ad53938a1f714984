package rehearse

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/etcd/snapshot"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
)

// api is the rehearsal's API server. It has to decrypt and decode an object even
// to send its metadata alone, so no Secret passes through this program.
type api struct {
	discovery *discovery.DiscoveryClient
	metadata  metadata.Interface
}

func newAPI(config *rest.Config) (api, error) {
	discoveryClient, discoveryErr := discovery.NewDiscoveryClientForConfig(config)
	metadataClient, err := metadata.NewForConfig(config)
	return api{discoveryClient, metadataClient}, errors.Join(discoveryErr, err)
}

// ready leaves out the server's own caches, which never fill if one object
// cannot be read. list finds such an object, and all others are still served.
func (a api) ready(ctx context.Context) error {
	body, err := a.discovery.RESTClient().Get().AbsPath("/readyz").Param("exclude", "informer-sync").DoRaw(ctx)
	failing := slices.DeleteFunc(strings.Split(string(body), "\n"), func(line string) bool {
		return !strings.HasPrefix(line, "[-]")
	})
	if len(failing) > 0 {
		return errors.New("kube-apiserver is not ready: " + report.Some(failing))
	}
	return err
}

// served is what the API server made of the data.
type served struct {
	// counts has the resources that have objects, and unreadable those that failed.
	counts     map[string]int
	unreadable map[string]error
	// absent lists the aggregated APIs, and the custom resources that need their
	// conversion webhook.
	absent []string
}

func (a api) list(ctx context.Context) (*served, error) {
	s := &served{counts: map[string]int{}, unreadable: map[string]error{}}
	lists, err := a.discovery.ServerPreferredResources()
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return nil, err
	}
	for version := range failed {
		s.absent = append(s.absent, version.String())
	}
	// Only what is stored can be watched. To list componentstatuses, the server
	// would dial ports of this machine.
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{
		Verbs: []string{"list", "watch"},
	}, lists))
	if err != nil {
		return nil, err
	}
	for resource := range resources {
		if resource.Group == "events.k8s.io" {
			continue // the core group's Events again
		}
		name := resource.GroupResource().String()
		switch count, err := a.count(ctx, resource); {
		case err == nil && count > 0:
			s.counts[name] = count
		case err == nil:
		case !isFaultOfData(err):
			return nil, fmt.Errorf("listing %s: %w", name, err)
		case strings.Contains(err.Error(), "conversion webhook"):
			s.absent = append(s.absent, name)
		default:
			s.unreadable[name] = err
		}
	}
	slices.Sort(s.absent)
	return s, nil
}

// isFaultOfData tells the server's failure to read an object from a failure that may pass.
func isFaultOfData(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Code == http.StatusInternalServerError && !apierrors.IsServerTimeout(err)
}

func (a api) count(ctx context.Context, resource schema.GroupVersionResource) (count int, err error) {
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := a.metadata.Resource(resource).List(ctx, options)
		if err != nil {
			return 0, err
		}
		count += len(page.Items)
		if options.Continue = page.Continue; page.Continue == "" {
			return count, nil
		}
	}
}

func (s *served) summary(data snapshot.Contents) string {
	total := 0
	for _, count := range s.counts {
		total += count
	}
	workloads := s.counts["deployments.apps"] + s.counts["statefulsets.apps"] + s.counts["daemonsets.apps"] + s.counts["cronjobs.batch"]
	secrets := report.Plural(s.counts["secrets"], "Secret")
	switch {
	case s.unreadable["secrets"] != nil:
		secrets = "no list of Secrets"
	case data.Decrypted > 0:
		secrets += ", decrypted"
	}
	return fmt.Sprintf("%s: %s, %s and %s", report.Plural(total, "object"), report.Plural(s.counts["nodes"], "Node"),
		report.Plural(workloads, "workload"), secrets)
}

// problems leaves out what the lack of a key explains, which check has reported.
func (s *served) problems(data snapshot.Contents) (problems []string) {
	explained := map[string]bool{"secrets": data.Secrets() > data.Plain+data.Decrypted, "configmaps": data.KMS > 0}
	for _, name := range slices.Sorted(maps.Keys(s.unreadable)) {
		if !explained[name] {
			problems = append(problems, fmt.Sprintf("its API server cannot list %s: %.300s", name, s.unreadable[name]))
		}
	}
	for name, stored := range map[string]int{"nodes": len(data.Guest.Nodes), "secrets": data.Secrets()} {
		if s.unreadable[name] == nil && s.counts[name] != stored {
			problems = append(problems,
				fmt.Sprintf("its API server lists %d %s, but its etcd data has %d", s.counts[name], name, stored))
		}
	}
	return problems
}
