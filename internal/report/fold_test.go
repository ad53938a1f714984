package report

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"
)

func fleet(size int, fill func(i int, c *Cluster)) *Report {
	r := &Report{}
	for i := range size {
		c := Cluster{Namespace: "clusters", Name: fmt.Sprintf("c%02d", i)}
		fill(i, &c)
		r.Clusters = append(r.Clusters, c)
	}
	r.Conclude(time.Now())
	return r
}

// expectFolded also requires that printing the table changes nothing in the JSON.
func expectFolded(t *testing.T, r *Report, maxLines int, once ...string) string {
	t.Helper()
	var before, after bytes.Buffer
	err := WriteJSON(&before, r)
	out := table(t, r, Style{})
	if err != nil || WriteJSON(&after, r) != nil || before.String() != after.String() {
		t.Errorf("the table changed the JSON (%v)", err)
	}
	for _, want := range once {
		if strings.Count(out, want) != 1 {
			t.Errorf("want %q once", want)
		}
	}
	if lines := strings.Count(out, "\n"); lines > maxLines || t.Failed() {
		t.Errorf("%d lines:\n%s", lines, out)
	}
	return out
}

func TestNeighboursAreOneLine(t *testing.T) {
	r := fleet(40, func(i int, c *Cluster) {
		if i == 7 {
			c.Looked(AreaEtcd, "")
			c.Conclude(Restorable, NotRestorable)
			return
		}
		c.Findings.Add(Neighbour, c.Name, "is a neighbour", "use the backup of "+c.Name)
		c.Conclude(OnlyNeighbour, OnlyNeighbour)
	})
	if out := expectFolded(t, r, 8, "and 36 more are each only a neighbour"); !strings.HasSuffix(out, "clusters/c07  restorable  none\n") {
		t.Errorf("the verdict is not last:\n%s", out)
	}
}

func TestWhatManyClustersShareIsSaidOnce(t *testing.T) {
	r := fleet(40, func(i int, c *Cluster) {
		c.Looked(AreaRisks, "")
		c.Findings.Add(APIHostnameNotFixed, c.Name, "has no fixed hostname", "give "+c.Name+" one")
		if i%8 == 1 {
			c.Findings.Add(ReferenceMissing, "Secret of "+c.Name, "is missing", "take another")
		}
		if i == 30 {
			c.Findings.Add(TokenMissing, "its token", "is missing", "take a new one")
		}
		c.Conclude(Restorable, NotRestorable)
	})
	expectFolded(t, r, 41+25, "APIHostnameNotFixed, in 40 hosted clusters", "has no fixed hostname",
		"Of clusters/c01, clusters/c09, clusters/c17, clusters/c25, clusters/c33.", "Hosted cluster clusters/c30", "its token: is missing")
}

func TestFindingsOfOneCodeAreCutShortWhateverTheirRemedies(t *testing.T) {
	r := fleet(1, func(_ int, c *Cluster) {
		for i := range 50 {
			c.Findings.Add(PoolRollingOut, fmt.Sprint("pool-", i), "is rolling out", fmt.Sprint("wait for pool-", i))
		}
		c.Conclude(Restorable, NotRestorable)
	})
	expectFolded(t, r, 25, "PoolRollingOut", "And 42 more", "Remedy: wait for pool-0.")
}

func TestManyFindingsDoNotHideOneWithAnotherRemedy(t *testing.T) {
	r := fleet(1, func(_ int, c *Cluster) {
		for i := range 39 {
			c.Findings.Add(NeighbourLeftAlone, fmt.Sprint("c", i), "is a neighbour", "name the namespaces")
		}
		c.Findings.Add(NeighbourLeftAlone, "the pull secret", "is shared", "see that it suits")
		c.Conclude(Restorable, NotRestorable)
	})
	expectFolded(t, r, 20, "And 31 more", "the pull secret: is shared")
}
