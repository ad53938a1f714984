package fill

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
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
	secret, err := kube.Find[corev1.Secret](ctx, m.Client, m.Namespace, Name)
	if secret == nil {
		return nil, err
	}
	o := &jobState{secret: secret}
	return hypershift.Decode(string(secret.Data[stateKey]), o, &o.Version, stateVersion, kube.Describe(secret),
		"delete it, and begin again")
}

func (m Members) write(ctx context.Context, o *jobState) (err error) {
	o.Version = stateVersion
	if o.secret.Data[stateKey], err = json.Marshal(o); err != nil {
		return err
	}
	return m.Client.Save(ctx, o.secret)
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
