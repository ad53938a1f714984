// Command cluster-api runs Cluster API's own controllers, or its conversion
// webhook, for the local cluster. Upstream's main would do, but it opens its
// webhook port on every interface.
//
//	cluster-api -namespace NAMESPACE
//	cluster-api -convert 127.0.0.1:9443 -cert FILE -key FILE
//
// KUBECONFIG names the management cluster.
package main

import (
	"errors"
	"flag"
	"log"
	"net/http"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	clusterv1beta1 "sigs.k8s.io/cluster-api/api/core/v1beta1" //nolint:staticcheck // HyperShift still writes this version
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/conversion"
)

func main() {
	namespace := flag.String("namespace", "", "control-plane namespace to run the controllers for")
	address := flag.String("convert", "", "address to serve the conversion webhook on, in place of running controllers")
	certificate := flag.String("cert", "", "the webhook's certificate")
	key := flag.String("key", "", "its key")
	flag.Parse()
	ctrl.SetLogger(klog.Background())

	scheme := runtime.NewScheme()
	err := errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme),
		clusterv1beta1.AddToScheme(scheme), clusterv1.AddToScheme(scheme))
	if err != nil {
		log.Fatal(err)
	}
	config := ctrl.GetConfigOrDie()
	if *address != "" {
		log.Fatal(serveConversion(config, scheme, *address, *certificate, *key))
	}
	if err := runControllers(ctrl.SetupSignalHandler(), config, scheme, *namespace); err != nil {
		log.Fatal(err)
	}
}

func serveConversion(config *rest.Config, scheme *runtime.Scheme, address, certificate, key string) error {
	management, err := client.New(config, client.Options{Scheme: scheme})
	if err != nil {
		return err
	}
	// A reference has a version in v1beta1, and only a group in v1beta2.
	clusterv1beta1.SetAPIVersionGetter(func(kind schema.GroupKind) (string, error) {
		mapping, err := management.RESTMapper().RESTMapping(kind)
		if err != nil {
			return "", err
		}
		return mapping.GroupVersionKind.GroupVersion().String(), nil
	})
	return http.ListenAndServeTLS(address, certificate, key, conversion.NewWebhookHandler(scheme, conversion.NewRegistry()))
}
