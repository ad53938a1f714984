package server

import (
	"io"
	"slices"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
	velerov1 "github.com/vmware-tanzu/velero/pkg/apis/velero/v1"
	veleroclient "github.com/vmware-tanzu/velero/pkg/client"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Flags are those of the Velero server that matter to us. It passes them on to
// its plugins, among others that change with its version.
type Flags struct {
	LogLevel            logrus.Level
	features            []string
	kubeconfig, context string
}

// ReadFlags never fails: a flag that we cannot read must not cost a backup.
func ReadFlags(args []string) Flags {
	var f Flags
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.ParseErrorsAllowlist.UnknownFlags = true
	level := set.String("log-level", "", "")
	set.StringSliceVar(&f.features, "features", nil, "")
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "")
	set.StringVar(&f.context, "kubecontext", "", "")
	_ = set.Parse(args)
	f.LogLevel = logrus.InfoLevel
	if parsed, err := logrus.ParseLevel(*level); err == nil {
		f.LogLevel = parsed
	}
	return f
}

// CSI reports whether the server takes CSI snapshots.
func (f Flags) CSI() bool {
	file, _ := veleroclient.LoadConfig() // the server adds this file's features to its flag's
	return slices.Contains(slices.Concat(f.features, file.Features()), velerov1.CSIFeatureFlag)
}

// RESTConfig finds the API server as the Velero server does.
func (f Flags) RESTConfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context}).ClientConfig()
}
