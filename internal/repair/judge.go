package repair

import (
	"bytes"
	"cmp"
	"context"
	"crypto/aes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hold"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/pki"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/pkg/ordering"
)

// judge gives a subject its State, unless there is nothing to say of it.
func (c *Comparison) judge(ctx context.Context, s *subject) error {
	if s.ID.Group == hypershift.Group {
		c.judgeSpec(s)
		return nil
	}
	signer, isSigner := signerOf(s.ID, c.is.ControlPlane)
	same := s.was != nil && s.is != nil && sameData(s.was, s.is)
	lost := s.is == nil || s.flaw != ""
	unsound := s.was != nil && (c.fatalFlaw(s.ID, s.was) != "" || s.is != nil && !hasData(s.was))
	switch {
	// The newest backup still has the damage that an earlier run has repaired.
	case !lost && !c.Only && (unsound || s.named && isSigner && c.is.Content(s.ID).Repaired):
		return nil
	case s.was == nil, unsound, lost && same:
		if s.named || len(c.Named) == 0 && s.needed && (s.is == nil || c.fatalFlaw(s.ID, s.is) != "") {
			c.findings.On(report.RepairRefused, s.ID,
				cmp.Or(s.flaw, "cannot be put back")+": no backup that was looked at has it sound",
				"create it by hand, or give another --backup or --before; to put back only the rest, name those objects")
		}
		return nil
	case same, isDerived(s.is) && !s.named && !lost && s.ID.Namespace != c.is.ControlPlane:
		return nil
	case s.is == nil:
		s.State, s.Detail = Missing, c.whatBreaks(s.ID)
	case lost:
		s.State, s.Detail = Damaged, s.flaw+"; "+c.whatBreaks(s.ID)
	case isSigner:
		return c.judgeSigner(ctx, s, signer)
	default:
		s.State, s.Detail = Differs, "has other content, which may be meant"
	}
	s.Harm = c.harmOf(s)
	return c.checkEncryptionKey(ctx, s)
}

func sameData(a, b *unstructured.Unstructured) bool {
	return maps.Equal(dataOf(a), dataOf(b)) && reflect.DeepEqual(a.Object["binaryData"], b.Object["binaryData"])
}

// isDerived reports whether HyperShift writes an object, and so changes it by right.
func isDerived(obj *unstructured.Unstructured) bool {
	return obj != nil && slices.ContainsFunc(obj.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return owner.Kind == "HostedCluster"
	})
}

func (c *Comparison) whatBreaks(id ordering.ID) string {
	if signer, is := signerOf(id, c.is.ControlPlane); is {
		return signer.Loss()
	}
	if slices.Contains(c.is.EncryptionKeys(), id) {
		return "without this key, the API server cannot read the guest's Secrets"
	}
	for _, from := range slices.Concat(c.is.List(hypershift.NodePools), c.is.Outside()) {
		for _, edge := range c.is.Graph.From(from) {
			if edge.To == id {
				return fmt.Sprintf("%s names it (%s), and is not reconciled without it", from, edge.Reason)
			}
		}
	}
	return "the backup has it"
}

// fatalFlaw says why a Secret surely cannot do its job, or is "". Like flawOf, it never quotes a value.
func (c *Comparison) fatalFlaw(id ordering.ID, obj *unstructured.Unstructured) string {
	if signer, is := signerOf(id, c.is.ControlPlane); is {
		return pki.SignerFlaw(signer, dataOf(obj))
	}
	pullSecret := hypershift.String(c.is.Cluster.Unstructured, "spec", "pullSecret", "name")
	switch {
	case id == ordering.NewID(hypershift.Secrets, c.is.ID.Namespace, pullSecret) &&
		!json.Valid(valueOf(obj, corev1.DockerConfigJsonKey)):
		return "has no JSON in " + corev1.DockerConfigJsonKey
	case slices.Contains(c.is.EncryptionKeys(), id) && !hasAESKey(obj):
		return "has no AES key in " + hypershift.AESKeyField
	}
	return ""
}

// flawOf also finds an empty object, and a certificate that does not decode. One that was always so may not matter.
func (c *Comparison) flawOf(id ordering.ID, obj *unstructured.Unstructured) string {
	if flaw := c.fatalFlaw(id, obj); flaw != "" {
		return flaw
	}
	if !hasData(obj) {
		return "has no data"
	}
	for _, key := range slices.Sorted(maps.Keys(dataOf(obj))) {
		if kind, value := pki.KindOf(id.Name, key), valueOf(obj, key); kind != pki.None && len(value) > 0 {
			if flaw := pki.Inspect(kind, value).Flaw; flaw != "" {
				return "has a " + key + " that " + flaw
			}
		}
	}
	return ""
}

func valueOf(obj *unstructured.Unstructured, key string) []byte {
	value := hypershift.String(obj, "data", key)
	if obj.GetKind() != "Secret" {
		return []byte(value)
	}
	decoded, _ := base64.StdEncoding.DecodeString(value) // the API server stores no other
	return decoded
}

func hasAESKey(secret *unstructured.Unstructured) bool {
	_, err := aes.NewCipher(hypershift.AESKeyIn(secret))
	return err == nil
}

func hasData(obj *unstructured.Unstructured) bool {
	return obj.Object["binaryData"] != nil || strings.Join(slices.Collect(maps.Values(dataOf(obj))), "") != ""
}

func (c *Comparison) judgeSigner(ctx context.Context, s *subject, signer hosted.Signer) error {
	if c.is.Content(s.ID).Repaired {
		s.State, s.Harm = Differs, harmOfLosing(c.is, signer)
		s.Detail = "was put back by an earlier repair, and only --backup or --undo replaces it again; take a new backup"
		return nil
	}
	stranded := false
	if signer.Issued() != "" {
		issued, err := c.Client.Find(ctx, c.is.InPlane(hypershift.Secrets, signer.Issued()))
		if err != nil {
			return err
		}
		stranded = pki.Signed(dataOf(s.was)[signer.Public], dataOf(issued))
	}
	accident, why := c.is.IsAccident(signer, metav1.NewTime(s.from.Result.Backup.Started), stranded)
	if s.State, s.Detail = Differs, why+"; "+signer.Loss(); accident {
		s.State = MadeAnew
	} else if !s.named {
		c.findings = append(c.findings, check.ChangedSigner{Signer: signer, Backup: s.from.Backup}.Finding(c.is, false)...)
	}
	if cutOff := c.is.CutOffBy(signer); len(cutOff) > 0 {
		s.Harm = "cuts off the nodes that have joined since it changed: " + report.Some(cutOff)
	}
	return nil
}

// harmOfLosing says what it costs to replace a signer that a repair has put back.
func harmOfLosing(is *hosted.View, signer hosted.Signer) string {
	if !is.HasNodesFromBefore(signer, metav1.Now()) {
		return ""
	}
	return "takes from the nodes a key that they trust; " + signer.Loss()
}

// harmOf says which pools would get another config hash from a ConfigMap or the SSH key.
func (c *Comparison) harmOf(s *subject) string {
	was := s.from.View
	// HyperShift writes the key into a MachineConfig, which outlasts its loss.
	sshKey := hypershift.String(c.is.Cluster.Unstructured, "spec", "sshKey", "name")
	written := c.is.InPlane(hypershift.ConfigMaps, "ignition-config-worker-ssh")
	if s.ID == ordering.NewID(hypershift.Secrets, c.is.ID.Namespace, sshKey) &&
		(s.State == Differs || was.Content(written).Digest != c.is.Content(written).Digest) {
		return "changes every pool's config hash, which replaces all nodes"
	}
	for _, finding := range hosted.UpdateReplacesNodes(was, c.is) {
		if finding.ID == s.ID && s.State == Differs {
			return "changes a pool's config hash, which replaces its nodes"
		}
	}
	// What the object was just before its loss shows only in the hash that the nodes have.
	for _, pool := range c.is.Pools {
		feeds := slices.ContainsFunc(c.is.Graph.From(c.is.PoolID(pool.GetName())), func(edge ordering.Edge) bool {
			return edge.To == s.ID && edge.FeedsHash
		})
		then, had := was.Pool(pool.GetName())
		if !feeds || len(c.is.Machines(pool.GetName())) == 0 {
			continue
		}
		_, now := c.is.Secrets(pool)
		if !had {
			return "can replace the nodes of NodePool " + pool.GetName() + ", which is newer than the backup"
		}
		if _, before := was.Secrets(then); before != now {
			return "can replace the nodes of NodePool " + pool.GetName() + ", whose config has changed since the backup"
		}
	}
	return ""
}

// checkEncryptionKey refuses a lost key that the backup has in an older form than the control plane's copy.
func (c *Comparison) checkEncryptionKey(ctx context.Context, s *subject) error {
	if !slices.Contains(c.is.EncryptionKeys(), s.ID) || !s.named && (len(c.Named) > 0 || s.State == Differs) {
		return nil
	}
	// HyperShift has passed the new key on, so the copy cannot tell which one the data needs.
	if s.State == Differs {
		c.findings.On(report.RepairHasSideEffect, s.ID,
			"goes back to the backup's key, which cannot read a guest's Secret that was written under the present one",
			"go on only if the present key is an accident")
		return nil
	}
	copied := c.is.InPlane(hypershift.Secrets, s.ID.Name)
	inUse, err := c.Client.Find(ctx, copied)
	if hasAESKey(inUse) && !bytes.Equal(hypershift.AESKeyIn(inUse), hypershift.AESKeyIn(s.was)) {
		c.findings.On(report.RepairRefused, s.ID,
			"has another key in backup "+s.Backup+" than the one that the API server uses",
			"create it again from "+copied.String()+"; with the backup's, the guest's Secrets could not be read")
	}
	return err
}

// fixedFields never go back: an older release, key or etcd would lose data, and a pause is someone's present wish.
var fixedFields = []string{"release", "controlPlaneRelease", "secretEncryption", "etcd", "pausedUntil"}

// harmlessFields of a NodePool cost no node.
var harmlessFields = []string{"nodeLabels", "taints", "nodeDrainTimeout", "nodeVolumeDetachTimeout", "management"}

// changedFields names the fields of a spec that would go back.
func changedFields(was, is *unstructured.Unstructured) []string {
	a, b := specOf(was), specOf(is)
	fields := slices.Concat(slices.Collect(maps.Keys(a.Object)), slices.Collect(maps.Keys(b.Object)))
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(fields))), func(field string) bool {
		return slices.Contains(fixedFields, field) || reflect.DeepEqual(a.Object[field], b.Object[field])
	})
}

// specOf shares the object's memory.
func specOf(obj *unstructured.Unstructured) *unstructured.Unstructured {
	spec, _ := obj.Object["spec"].(map[string]any)
	return &unstructured.Unstructured{Object: spec}
}

func (c *Comparison) judgeSpec(s *subject) {
	isPool := s.ID.GroupResource == hypershift.NodePools
	switch {
	case s.is == nil || isPool && (hold.IsHeld(s.is) || s.was != nil && s.is.GetDeletionTimestamp() != nil):
		s.State, s.Detail = Missing, "was deleted; if that was meant, name the other objects, and it stays so"
		return
	case s.was == nil:
		return
	}
	fields := changedFields(s.was, s.is)
	if len(fields) == 0 {
		return
	}
	s.State, s.Detail = Differs, "has another spec."+strings.Join(fields, ", spec.")+", which may be meant"
	costly := slices.ContainsFunc(hosted.UpdateReplacesNodes(s.from.View, c.is), func(f report.Finding) bool {
		return f.ID == s.ID
	})
	if isPool {
		costly = len(c.is.Machines(s.ID.Name)) > 0 && slices.ContainsFunc(fields, func(field string) bool {
			return !slices.Contains(harmlessFields, field)
		})
	}
	if costly || !isPool && (slices.Contains(fields, "platform") || slices.Contains(fields, "sshKey")) {
		s.Harm = "can remove or replace nodes"
	}
}
