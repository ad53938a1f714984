package undelete

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/job"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/kube"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/stored"
)

// Work puts back the objects of one Request.
type Work struct {
	job.Pace
	Guest *kube.Client
	Request
	// Items are those that were asked for, and what they need.
	Items []*Item
	// Findings that are errors cost only their own objects.
	Findings report.Findings
	// AwaitsNamespace says that the namespace is still terminating.
	AwaitsNamespace bool

	data Data
	live *census
	// byUID has the Items by the UIDs that they had.
	byUID map[types.UID]*Item
	// mu guards Findings while objects are written.
	mu sync.Mutex
}

// Choose reads from the data what the Request asks for. It names whatever of that is not there.
func (w *Work) Choose(data Data) (lacking []string, err error) {
	chooser, err := newChooser(w.Request, w.Guest)
	if err != nil {
		return nil, err
	}
	w.data, w.Items = data, nil
	for _, pick := range w.Picks {
		if w.Overwrite {
			data.rewound = append(data.rewound, pick.Name)
		}
	}
	err = data.each([]string{chooser.keyText()}, func(e entry) error {
		chosen, named := chooser.chooses(e, false)
		if chosen || chooser.isItsNamespace(e) || e.Is(stored.Claim) && e.Namespace == w.Namespace {
			it := newItem(e)
			it.chosen, it.named = chosen, named
			w.Items = append(w.Items, it)
		}
		return nil
	})
	return chooser.lacking(), err
}

// Plan compares what Choose has read with the guest, and gives each Item its Action. It writes nothing.
func (w *Work) Plan(ctx context.Context) error {
	w.live, w.Findings, w.byUID = newCensus(w.Guest, w.Namespace), nil, map[types.UID]*Item{}
	if w.Namespace != "" {
		namespace, err := w.Guest.Find(ctx, hosted.NamespaceID(w.Namespace))
		if err != nil {
			return fmt.Errorf("the guest: %w", err)
		}
		w.AwaitsNamespace = namespace != nil && namespace.GetDeletionTimestamp() != nil
	}
	for _, it := range w.Items {
		if err := w.decide(ctx, it); err != nil {
			return err
		}
	}
	w.linkNeeds()
	if err := w.addClusterScoped(ctx); err != nil {
		return err
	}
	w.Items = slices.DeleteFunc(w.Items, func(it *Item) bool { return !it.chosen })
	for _, it := range w.Items {
		w.holdBackIfUnmet(it, map[*Item]bool{})
	}
	w.Items, w.Findings = sortItems(w.Items), append(w.Findings, w.live.findings...)
	return nil
}

// MayBeTooNew reports whether the plan's data shows no trace of a deletion: nothing was named, and the guest still has
// every object. One that was made again is such a trace, so a second run stops at the same data as the first.
func (w *Work) MayBeTooNew() bool {
	return !slices.ContainsFunc(w.Items, func(it *Item) bool {
		return it.named || it.State != Same && it.State != Changed && !it.WouldRunAgain()
	})
}

func (w *Work) decide(ctx context.Context, it *Item) (err error) {
	if it.State, err = w.live.stateOf(ctx, it.entry); err != nil {
		return err
	}
	if w.AwaitsNamespace && it.Namespace != "" && it.State != "" {
		it.State = Gone
	}
	w.byUID[it.UID], it.Action = it, Create
	if it.State != Gone {
		it.Action = Overwrite
	}
	switch {
	case it.State == "":
		it.leave("its kind could not be listed")
	case it.State != Gone && (!it.named || !w.Overwrite):
		if it.leave("it exists"); it.State == MadeAgain && it.IsData() {
			return w.decideOnData(ctx, it)
		}
	case it.State == Same:
		w.cannot(it, report.UndeleteRefused, "the data has it just as it is now",
			"take it from a backup from before the change, with --before")
	case it.unreadable != nil:
		w.cannot(it, report.NotRecoverable, it.unreadable.Error(), "create it again from wherever its content came")
	case it.WouldRunAgain():
		it.leave("it had finished, and would run again")
	default:
		// The Items' own copies keep their old UIDs, by which the owners are found.
		uid := it.UID
		if err := it.Renew(); err != nil {
			w.cannot(it, report.NotRecoverable, err.Error(), "install it again from wherever it came, and run this again")
		}
		it.UID = uid
	}
	return nil
}

// decideOnData looks closer at a claim, Secret or ConfigMap that was made again, perhaps by a run that was killed.
func (w *Work) decideOnData(ctx context.Context, it *Item) error {
	if it.VolumeName() == "" && len(it.OwnerReferences) == 0 {
		return nil
	}
	live, owners, err := w.missingOwners(ctx, it, false)
	if it.VolumeName() != "" {
		it.astray = whyAstray(live, it)
	}
	if len(owners) > 0 && it.astray == "" {
		it.Action, it.Why = Adopt, "it came back without its owners"
	}
	return err
}

// cannot leaves out an object that the guest still lacks afterwards.
func (w *Work) cannot(it *Item, code report.Code, why, remedy string) {
	it.leave(why)
	w.note(code, it, "cannot be put back: "+why, remedy)
}

func (w *Work) note(code report.Code, it *Item, message, remedy string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.Findings.Add(code, it.String(), message, remedy)
}

// isMissing reports whether the guest lacks the object, and is not going to get it.
func (it *Item) isMissing() bool {
	return !it.exists() && (it.Action == Leave || it.Action == Refused)
}
