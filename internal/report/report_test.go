package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
)

func sample(name string) *Report {
	now := time.Date(2026, 1, 2, 3, 0, 0, 0, time.UTC)
	c := Cluster{Namespace: "clusters", Name: name, Graph: &Node{Object: name, Children: []Node{
		{Object: "x", Reason: name, Children: []Node{{Object: "y", Missing: true}}}, {Object: "z"},
	}}}
	c.Looked(AreaObjects, name)
	c.Looked(AreaEtcd, "")
	c.Looked(AreaRisks, "")
	c.Findings.Add(EtcdNotChecked, "etcd", "cannot tell", "ask by name")
	c.Findings.Add(ReferenceMissing, "Secret "+name, "is not in the backup", "take a new one")
	c.Conclude(Restorable, NotRestorable)
	r := &Report{
		Backup:   &Backup{Name: name, Phase: "Completed", Started: now.Add(-5 * time.Hour), Expires: now.Add(240 * time.Hour), Objects: 7},
		Clusters: []Cluster{c},
	}
	r.Conclude(now)
	return r
}

func table(t *testing.T, r *Report, style Style) string {
	t.Helper()
	var out bytes.Buffer
	page := NewPage(style)
	page.Report(r)
	if err := page.Print(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTable(t *testing.T) {
	want := `Backup a: Completed, 5h old, expires in 10d, 7 objects

Hosted cluster clusters/a
  CHECK    RESULT       DETAIL
  objects  ERROR        a
  etcd     not checked
  risks    ok

  ERROR ReferenceMissing
    Secret a: is not in the backup.
    Remedy: take a new one.

  not checked EtcdNotChecked
    etcd: cannot tell.
    Remedy: ask by name.

  a
  ├── x  (a)
  │   └── y  MISSING
  └── z

CLUSTER     VERDICT         FINDINGS
clusters/a  NOT RESTORABLE  1 error; not checked: etcd
`
	if diff := cmp.Diff(want, table(t, sample("a"), Style{})); diff != "" {
		t.Error(diff)
	}
	coloured := table(t, sample("a"), Style{Colour: true})
	if !strings.Contains(coloured, "  objects  \x1b[1;31mERROR\x1b[0m        a") {
		t.Errorf("no colour, or it moved a column:\n%q", coloured)
	}
}

func TestNoControlCodeGetsOut(t *testing.T) {
	const hostile = "a\x1b[2J\r\n\u009b31m\u202e\x7f\xff"
	r := sample(hostile)
	r.Fixes = []Fix{{Object: hostile, Change: hostile}}
	var asJSON bytes.Buffer
	if err := WriteJSON(&asJSON, r); err != nil {
		t.Fatal(err)
	}
	for _, out := range []string{table(t, r, Style{}), asJSON.String()} {
		if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || strings.Contains(out, "\n31m") {
			t.Errorf("control code in %q", out)
		}
	}
	var back Report
	if err := json.Unmarshal(asJSON.Bytes(), &back); err != nil || back.Clusters[0].Name != strings.ToValidUTF8(hostile, "\uFFFD") {
		t.Errorf("JSON does not give the name back: %v, %+v", err, back)
	}
}

func TestCleanDropsSignatures(t *testing.T) {
	got := Clean(`Get "https://s3.example.com/b/k?X-Amz-Signature=abc&x=1": refused; why?`)
	if want := `Get "https://s3.example.com/b/k?...": refused; why?`; got != want || Clean(got) != want {
		t.Errorf("got %q", got)
	}
}

func TestManyAlikeAreCutShortAndCommandsStayOnOneLine(t *testing.T) {
	var r Report
	for i := range 20 {
		r.Findings.Add(VersionedOnly, fmt.Sprint("o", i), "m", "then run `one long command that someone will paste` and see what it says")
	}
	r.Conclude(time.Now())
	out := table(t, &r, Style{Width: 30})
	for _, want := range []string{"And 12 more", "`one long command that someone will paste`\n"} {
		if strings.Count(out, want) != 1 {
			t.Errorf("want %q once in:\n%s", want, out)
		}
	}
	if !r.OK {
		t.Error("warnings failed the report")
	}
}
