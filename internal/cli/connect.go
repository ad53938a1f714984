package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/velero/catalog"
)

// connection holds kubectl's flags and those for reaching Velero. They are
// bound with clientcmd: cli-runtime would link kustomize, whose initialisers
// would then run at each start of the plugin.
type connection struct {
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
	velero     catalog.Velero
	client     *kube.Client
}

func (c *connection) bind(cmd *cobra.Command, namespaceUsage string) {
	flags := cmd.Flags()
	flags.StringVar(&c.velero.Namespace, "velero-namespace", "",
		"Velero's namespace (default: as set for the velero CLI, else wherever the Backup is)")
	flags.StringVar(&c.velero.CAFile, "cacert", "", "CA bundle for the object store, besides the storage location's own")
	flags.BoolVar(&c.velero.InsecureTLS, "insecure-object-store", false, "do not verify the object store's certificate")
	flags.DurationVar(&c.velero.StallTimeout, "download-timeout", time.Minute,
		"how long to wait for Velero's answer, or on a stalled download")

	kubectl := pflag.NewFlagSet("kubectl", pflag.ContinueOnError)
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.ContextOverrideFlags.Namespace.Description = namespaceUsage
	kubectl.StringVar(&c.kubeconfig, clientcmd.RecommendedConfigPathFlag, "", "path to the kubeconfig file")
	clientcmd.BindOverrideFlags(&c.overrides, kubectl, names)
	// As kubectl does, keep its twenty flags from burying a command's own.
	kubectl.VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = flag.Name != "kubeconfig" && flag.Name != "context" && flag.Name != "namespace"
	})
	flags.AddFlagSet(kubectl)
	_ = cmd.RegisterFlagCompletionFunc("context", c.completeContexts) // fails only for an unknown flag
}

const kubectlHelp = `kubectl's kubeconfig rules apply, and so do its other flags, such as --server,
--token, --as and --request-timeout.`

func (c *connection) config() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &c.overrides)
}

var errNoTimeout = errors.New("--download-timeout must be more than zero")

// open makes no request. With no kubeconfig, it uses the Pod's service account.
func (c *connection) open() error {
	if c.client != nil {
		return nil
	}
	if c.velero.StallTimeout <= 0 {
		return errNoTimeout
	}
	// Whatever matters comes back as an error; the libraries' logs would only
	// repeat it, uncleaned.
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
	config, err := c.config().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("there is no cluster to ask: set KUBECONFIG, or give --kubeconfig")
	}
	if err != nil {
		return fmt.Errorf("reading the kubeconfig: %w", err)
	}
	// clientcmd leaves it out of a Pod's own config.
	if config.Timeout, err = clientcmd.ParseTimeout(cmp.Or(c.overrides.Timeout, "0")); err != nil {
		return fmt.Errorf("--request-timeout: %w", err)
	}
	if c.client, err = kube.New(config); err != nil {
		return err
	}
	// Only a Pod's own configuration names its token's file.
	c.velero.Client, c.velero.Outside = c.client, !strings.HasPrefix(config.BearerTokenFile,
		"/var/run/secrets/kubernetes.io/")
	return c.velero.UseCLIConfig()
}

// source opens a backup by its path or its name.
func (c *connection) source(cmd *cobra.Command, arg string) (*catalog.Source, error) {
	if arg == catalog.Stdin && terminal(cmd.InOrStdin()) != nil {
		return nil, errors.New("standard input is a terminal; pipe a backup's tarball into it")
	}
	if catalog.IsPath(arg) {
		return catalog.Local(arg, cmd.InOrStdin())
	}
	if err := c.open(); err != nil {
		return nil, fmt.Errorf("%q is no file, so it is taken for a backup's name, but %w", arg, err)
	}
	backup, err := c.velero.Find(cmd.Context(), arg)
	if err != nil {
		return nil, err
	}
	return c.velero.Source(backup), nil
}
