package fill

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/keyutil"
)

// donorPort is one that no client of etcd dials.
const donorPort = 2392

// Donor is the member whose database all members get.
type Donor struct {
	Name     string `json:"name"`
	Revision int64  `json:"revision"`
	Size     int64  `json:"size"`
}

// newestSound reads the members' reports after Inspect. passedOver says what is
// wrong with the others' databases. The Donor has no name if none is sound.
func newestSound(namespace string, pods []corev1.Pod) (newest Donor, passedOver []string) {
	for _, pod := range pods {
		ended, found := lastEnd(&pod), Donor{Name: pod.Name}
		if ended == nil {
			continue
		}
		if _, err := fmt.Sscan(ended.Message, &found.Revision, &found.Size); err != nil {
			passedOver = append(passedOver, fmt.Sprintf("member %s/%s: %s",
				namespace, pod.Name, cmp.Or(lastLine(ended.Message), "it made no report")))
		} else if found.Revision > newest.Revision {
			newest = found
		}
	}
	return newest, passedOver
}

// startSeeding goes on from an Inspect that is done. It takes a new ID, since an
// earlier try may have left some members with another donor's data.
func (m Members) startSeeding(ctx context.Context, o *jobState, pods []corev1.Pod) (State, error) {
	state := State{Members: o.Job.Members}
	if o.Job.Donor, o.PassedOver = newestSound(m.Namespace, pods); o.Job.Donor.Name == "" {
		state.Failure = "no member has a sound database (" + strings.Join(o.PassedOver, "; ") + "); use another backup"
		return state, nil
	}
	o.Job.Action, o.Job.ID, o.Attempt = seed, NewID(), NewID()
	certificate, key, err := newCertificate(memberHost(o.Job.Donor.Name, m.Namespace))
	if err != nil {
		return state, err
	}
	o.secret.Data[corev1.TLSCertKey], o.secret.Data[corev1.TLSPrivateKeyKey] = certificate, key
	if err := m.write(ctx, o); err != nil {
		return state, err
	}
	state.Note = fmt.Sprintf("copying the database of %s/%s, at revision %d, to every member",
		m.Namespace, o.Job.Donor.Name, o.Job.Donor.Revision)
	_, err = m.runJob(ctx, o)
	return state, err
}

// newCertificate returns one that signs itself, for the donor and its clients
// alike. The cluster's own may have expired since the backup, and nothing renews
// them while it is held.
func newCertificate(host string) (certificate, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{Name}}, DNSNames: []string{host},
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(1, 0, 0), IsCA: true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return nil, nil, err
	}
	key, err = keyutil.MarshalPrivateKeyToPEM(private)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), key, err
}
