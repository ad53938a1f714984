package undelete

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/stored"
)

// need makes an object wait for another, which comes back too if the guest lacks it.
func (it *Item) need(other *Item) {
	if other != it && !other.exists() && !slices.Contains(it.needs, other) {
		it.needs, other.chosen = append(it.needs, other), true
	}
}

// owners returns those of an object's owners that were asked for.
func (w *Work) owners(it *Item) (owners []*Item) {
	for _, reference := range it.OwnerReferences {
		if owner := w.byUID[reference.UID]; owner != nil && owner.chosen && !owner.WouldRunAgain() {
			owners = append(owners, owner)
		}
	}
	return owners
}

// linkNeeds puts each object after its namespace, its owners and the
// claims that it mounts, and a token after its account.
func (w *Work) linkNeeds() {
	var namespace *Item
	var claims []*Item
	accounts := map[string]*Item{}
	for _, it := range w.Items {
		if it.Is(stored.Claim) {
			claims = append(claims, it)
		} else if it.Is("Namespace") && it.Name == w.Namespace {
			namespace = it
		} else if it.Is("ServiceAccount") {
			accounts[it.Name] = it
		}
	}
	for _, it := range w.Items {
		for _, claim := range claims {
			if it.chosen && it.Writes() && it.Mounts(claim.Name) {
				w.needClaim(it, claim)
			}
		}
	}
	for _, it := range w.Items {
		if !it.chosen {
			continue
		}
		if namespace != nil && it.Namespace != "" && it.Writes() {
			it.need(namespace)
		}
		if account := accounts[it.Annotations[corev1.ServiceAccountNameKey]]; account != nil && it.Is("Secret") {
			it.need(account)
		}
		for _, owner := range w.owners(it) {
			switch {
			case it.Is(stored.Claim):
				w.needClaim(owner, it)
			case !it.IsData():
				it.need(owner)
			}
		}
	}
}

// needClaim also holds for the owners of a workload: their operator would make it, and an empty volume.
func (w *Work) needClaim(it, claim *Item) {
	if it.Writes() && !it.IsData() && !claim.exists() && !slices.Contains(it.needs, claim) {
		it.need(claim)
		for _, owner := range w.owners(it) {
			w.needClaim(owner, claim)
		}
	}
}

// addClusterScoped finds each claim its volume, and each custom resource its CRD.
func (w *Work) addClusterScoped(ctx context.Context) error {
	users := map[string][]*Item{}
	for _, it := range w.Items {
		if it.chosen && it.Writes() && !it.IsProtobuf() {
			users[it.Kind] = append(users[it.Kind], it)
		}
	}
	volumes := map[string]*Item{}
	err := w.data.each([]string{"/customresourcedefinitions/", "/persistentvolumes/"}, func(e entry) error {
		wanted := e.Is(stored.Volume) && slices.ContainsFunc(w.Items, func(it *Item) bool {
			return it.VolumeName() == e.Name
		})
		if !wanted && len(users[e.DefinedKind()]) == 0 {
			return nil
		}
		it := w.byUID[e.UID]
		if it == nil {
			it = newItem(e)
			if err := w.decide(ctx, it); err != nil {
				return err
			}
			w.Items = append(w.Items, it)
		}
		for _, user := range users[e.DefinedKind()] {
			user.need(it)
		}
		if wanted {
			volumes[e.Name] = it
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, it := range w.Items {
		switch {
		case !it.chosen:
		case it.astray != "":
			w.judgeAstray(it)
		case it.Action != Create:
		case it.Is(stored.Volume) && it.named:
			w.note(report.VolumeNotChecked, it, "is created again, and nobody has looked for its disk", checkTheDisk)
		case it.Is(stored.Volume):
			w.cannot(it, report.VolumeLost, "its disk may be gone", checkTheDisk+", and name it as pv/"+it.Name)
		case it.VolumeName() != "":
			if err := w.planVolume(ctx, it, volumes[it.VolumeName()]); err != nil {
				return err
			}
		}
	}
	return nil
}

// waveSpacing leaves room, between two stages, for owners of owners.
const waveSpacing = 100

// holdBackIfUnmet leaves out an object whose needs stay missing, and says in which wave any other is written.
func (w *Work) holdBackIfUnmet(it *Item, visiting map[*Item]bool) {
	if it.wave > 0 || visiting[it] {
		return
	}
	visiting[it] = true
	wave := (it.Stage() + 1) * waveSpacing
	for _, need := range it.needs {
		w.holdBackIfUnmet(need, visiting)
		wave = max(wave, need.wave+1)
	}
	it.wave = wave
	w.leaveIfUnmet(it)
}

func (w *Work) leaveIfUnmet(it *Item) {
	if i := slices.IndexFunc(it.needs, func(need *Item) bool {
		return need.wave < it.wave && need.isMissing()
	}); i >= 0 && it.Writes() {
		w.cannot(it, report.HeldBack, "it needs "+it.needs[i].String(), "see the finding on that, and run this again")
	}
}
