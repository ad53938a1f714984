package model

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/fixture"
)

const restartDate = "hypershift.openshift.io/restart-date"

// KeepCertificates plays the control-plane operator's care of two CAs, until t ends. It makes a missing
// CA anew, and issues a missing certificate. It keeps one that exists, whoever signed it. It passes the
// HostedCluster's restart-date on to each Deployment, which is then rolled out at once.
func KeepCertificates(t cluster.T, api *cluster.APIServer, hosted *fixture.Cluster) {
	Repeat(t, "control-plane operator", func(ctx context.Context) error {
		return errors.Join(
			keepCertificate(ctx, api.Client, hosted.ControlPlaneNamespace, "ignition-server-ca-cert", "tls", "ignition-server-serving-cert"),
			keepCertificate(ctx, api.Client, hosted.ControlPlaneNamespace, "root-ca", "ca", "kas-server-crt"),
			keepCertificate(ctx, api.Client, hosted.ControlPlaneNamespace, "cluster-signer-ca", "ca", ""),
			passOnRestart(ctx, api.Client, hosted))
	})
}

func keepCertificate(ctx context.Context, c client.Client, namespace, signer, stem, issued string) error {
	keep := func(name string, data func() (map[string][]byte, error)) (*corev1.Secret, error) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
		err := c.Get(ctx, client.ObjectKeyFromObject(secret), secret)
		if apierrors.IsNotFound(err) {
			if secret.Data, err = data(); err == nil {
				err = c.Create(ctx, secret)
			}
		}
		return secret, err
	}
	ca, err := keep(signer, func() (map[string][]byte, error) { return fixture.NewSigner(signer, stem), nil })
	if err == nil && issued != "" {
		_, err = keep(issued, func() (map[string][]byte, error) { return fixture.IssueBy(ca.Data, stem, issued) })
	}
	return err
}

func passOnRestart(ctx context.Context, c client.Client, hosted *fixture.Cluster) error {
	live, err := fixture.Live(ctx, c, hosted.HostedCluster())
	if live == nil || live.GetAnnotations()[restartDate] == "" {
		return err
	}
	var deployments appsv1.DeploymentList
	err = c.List(ctx, &deployments, client.InNamespace(hosted.ControlPlaneNamespace))
	for _, d := range deployments.Items {
		if date := live.GetAnnotations()[restartDate]; d.Spec.Template.Annotations[restartDate] != date {
			metav1.SetMetaDataAnnotation(&d.Spec.Template.ObjectMeta, restartDate, date)
			err = errors.Join(err, c.Update(ctx, &d))
		} else if n := *d.Spec.Replicas; d.Status.ObservedGeneration != d.Generation {
			d.Status = appsv1.DeploymentStatus{ObservedGeneration: d.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n}
			err = errors.Join(err, c.Status().Update(ctx, &d))
		}
	}
	return err
}
