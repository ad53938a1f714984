package server

import (
	"io"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Flags are those of the Velero server that matter to us. It passes them on to
// its plugins, among others that change with its version.
type Flags struct {
	LogLevel            logrus.Level
	kubeconfig, context string
}

// ReadFlags never fails: a flag that we cannot read must not cost a backup.
func ReadFlags(args []string) Flags {
	var f Flags
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.ParseErrorsAllowlist.UnknownFlags = true
	level := set.String("log-level", "", "")
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "")
	set.StringVar(&f.context, "kubecontext", "", "")
	_ = set.Parse(args)
	f.LogLevel = logrus.InfoLevel
	if parsed, err := logrus.ParseLevel(*level); err == nil {
		f.LogLevel = parsed
	}
	return f
}

// RESTConfig finds the API server as the Velero server does.
func (f Flags) RESTConfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules,
		&clientcmd.ConfigOverrides{CurrentContext: f.context}).ClientConfig()
}
