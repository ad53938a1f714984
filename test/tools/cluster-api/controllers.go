package main

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/cluster-api/api/core/v1beta2/index"
	"sigs.k8s.io/cluster-api/controllers"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/cluster-api/feature"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// runControllers runs the five controllers that a hosted cluster uses, for one
// namespace and with no admission webhook, as HyperShift does.
func runControllers(ctx context.Context, config *rest.Config, scheme *runtime.Scheme, namespace string) error {
	// HyperShift turns the preflight checks off, and has no MachinePool.
	if err := feature.MutableGates.Set("MachineSetPreflightChecks=false,MachinePool=false"); err != nil {
		return err
	}
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:  scheme,
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{namespace: {}}},
		Client: client.Options{Cache: &client.CacheOptions{
			Unstructured: true, DisableFor: []client.Object{&corev1.Secret{}, &corev1.ConfigMap{}},
		}},
	})
	if err != nil {
		return err
	}
	if err := index.AddDefaultIndexes(ctx, manager); err != nil {
		return err
	}
	cached, live, options := manager.GetClient(), manager.GetAPIReader(), controller.Options{MaxConcurrentReconciles: 10}
	guests, err := clustercache.SetupWithManager(ctx, manager, clustercache.Options{
		SecretClient: live,
		Cache:        clustercache.CacheOptions{Indexes: []clustercache.CacheOptionsIndex{clustercache.NodeProviderIDIndex}},
		Client: clustercache.ClientOptions{
			UserAgent: "cluster-api",
			// A guest's Pods and volumes are read only to drain a node.
			Cache: clustercache.ClientCacheOptions{DisableFor: []client.Object{
				&corev1.Pod{}, &appsv1.DaemonSet{}, &corev1.PersistentVolume{}, &storagev1.VolumeAttachment{},
			}},
		},
	}, options)
	if err != nil {
		return err
	}
	// The grace periods are upstream's defaults.
	err = errors.Join(
		(&controllers.ClusterReconciler{Client: cached, APIReader: live, ClusterCache: guests, RemoteConnectionGracePeriod: 50 * time.Second}).
			SetupWithManager(ctx, manager, options),
		(&controllers.MachineReconciler{Client: cached, APIReader: live, ClusterCache: guests, RemoteConditionsGracePeriod: 5 * time.Minute}).
			SetupWithManager(ctx, manager, options),
		(&controllers.MachineSetReconciler{Client: cached, APIReader: live, ClusterCache: guests}).SetupWithManager(ctx, manager, options),
		(&controllers.MachineDeploymentReconciler{Client: cached, APIReader: live}).SetupWithManager(ctx, manager, options),
		(&controllers.MachineHealthCheckReconciler{Client: cached, ClusterCache: guests}).SetupWithManager(ctx, manager, options),
	)
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}
