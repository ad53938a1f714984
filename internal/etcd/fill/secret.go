package fill

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	stateKey     = "order.json"
	stateVersion = 1
)

// jobState is a job that has been started. It lives in the Pods' Secret, where the
// owner of a HostedCluster cannot change what is signed.
type jobState struct {
	Version int    `json:"v"`
	Job     Job    `json:"job"`
	Attempt string `json:"attempt"`
	// Template is nil where HyperShift's own StatefulSet must be there.
	Template *Template `json:"template,omitempty"`
	Signed   time.Time `json:"signed,omitzero"`
	Expires  time.Time `json:"expires,omitzero"`
	// PassedOver says what Inspect found wrong with some members' databases.
	PassedOver []string `json:"passedOver,omitempty"`
	// Finishing is set before the Pods go, which are the only other evidence.
	Finishing bool `json:"finishing,omitempty"`

	secret *corev1.Secret
}

// read returns nil if no job has been started.
func (m Members) read(ctx context.Context) (*jobState, error) {
	o := &jobState{secret: &corev1.Secret{}}
	err := m.Client.Get(ctx, client.ObjectKey{Namespace: m.Namespace, Name: Name}, o.secret)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(o.secret.Data[stateKey], o)
	}
	if err == nil && o.Version > stateVersion {
		err = fmt.Errorf("it has format %d, and this build reads up to %d; use a newer one", o.Version, stateVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("reading Secret %s/%s: %w", m.Namespace, Name, err)
	}
	return o, nil
}

func (m Members) write(ctx context.Context, o *jobState) (err error) {
	o.Version = stateVersion
	if o.secret.Data[stateKey], err = json.Marshal(o); err != nil {
		return err
	}
	if o.secret.ResourceVersion == "" {
		err = m.Client.Create(ctx, o.secret)
	} else {
		err = m.Client.Update(ctx, o.secret)
	}
	if err != nil {
		return fmt.Errorf("writing Secret %s/%s: %w", m.Namespace, Name, err)
	}
	return nil
}

func (o *jobState) sign(ctx context.Context, sign Signer) error {
	access, err := sign(ctx, o.Job.Snapshot.Key)
	if err != nil {
		return err
	}
	o.secret.Data[curlKey], o.secret.Data[caKey] = access.curlConfig(), append([]byte{}, access.CA...)
	o.Signed, o.Expires = time.Now().UTC(), access.Expires.UTC()
	return nil
}

// needsSigning is true from half of a URL's life on, since a kubelet takes a
// minute to pass a new one on. A URL also dies early, with its credential.
func (o *jobState) needsSigning(now time.Time, failing bool) bool {
	age := now.Sub(o.Signed)
	return o.Job.downloads() && (age >= o.Expires.Sub(o.Signed)/2 || failing && age >= time.Minute)
}
