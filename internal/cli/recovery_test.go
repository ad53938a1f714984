package cli

import (
	"strings"
	"testing"
	"time"
)

func TestRecoveryCommandsRefuseBadFlagsBeforeConnecting(t *testing.T) {
	for line, want := range map[string]string{
		"restore":                             "or --all",
		"restore a/b --all":                   "or --all",
		"restore a/b/c":                       "NAMESPACE/NAME",
		"restore a/b --backup=":               "--backup is empty",
		"restore a/b --backup x --before 1h":  "not both",
		"restore a/b --before yesterday":      "such as",
		"restore a/b --pool=":                 "not the name of a NodePool",
		"restore --all --pool workers":        "the one hosted cluster",
		"restore a/b --yes -o yaml":           "needs --dry-run",
		"restore a/b --timeout 0s":            "more than zero",
		"fence":                               "one hosted cluster",
		"retire a/b":                          "or give --abandon",
		"retire a/b --abandon --to-context c": "or give --abandon",
		"repair":                              "one hosted cluster",
		"repair a/b pod/c":                    "not of a kind",
		"repair a/b secret/c --undo":          "takes no object",
		"restore --all --allow-new-nodes":     "by name",
		"unfence a/b c/d":                     "one hosted cluster",
		"move a/b":                            "--to-context",
		"move a/b --to-context x -o yaml":     "table or json",
		"move a/b --etcd-backup-method none":  "directSnapshot",

		"undelete --list":                             "one hosted cluster",
		"undelete a/b":                                "give --guest-namespace",
		"undelete a/b --list --guest-namespace=":      "not the name of a namespace",
		"undelete a/b ns/shop":                        "give --guest-namespace shop",
		"undelete a/b namespaces":                     "give --guest-namespace NAME",
		"undelete a/b --guest-namespace a ns/a":       "in place of ns/a",
		"undelete a/b secret/":                        "not KIND or KIND/NAME",
		"undelete a/b --list --selector=":             "not a label selector",
		"undelete a/b --list --from-live --backup x":  "only one of",
		"undelete a/b secrets --overwrite":            "that you name",
		"undelete a/b crd/x -o yaml":                  "needs --dry-run",
		"undelete a/b crd/x --dry-run --show-secrets": "needs --dry-run -o yaml",

		"protect":                                  "or -l, or --all",
		"protect a/b --all":                        "or -l, or --all",
		"protect -l a=b --all":                     "or -l, or --all",
		"protect --selector=":                      "it is empty",
		"protect --all --every 90m":                "evenly",
		"protect --all --keep 1h":                  "longer than --every",
		"protect --all -o yaml":                    "needs --dry-run",
		"protect --all --remove --dry-run -o yaml": "no --remove",
		"backup":                                 "or -l, or --all",
		"backup a/b/c":                           "NAMESPACE/NAME",
		"backup -l size>3":                       "cannot select",
		"backup --all --etcd-backup-method none": "directSnapshot",
		"rollback a/b --undo --before 1h":        "no --backup or --before",
		"rollback a/b --backup=":                 "--backup is empty",
		"rollback a/b --backup x --before 1h":    "not both",
	} {
		var out, errs strings.Builder
		if code := Run(append(strings.Fields(line), "--kubeconfig", t.TempDir()+"/absent"), strings.NewReader(""), &out, &errs); code != 2 || !strings.Contains(errs.String(), want) {
			t.Errorf("%s: exit %d, %q; want %q", line, code, errs.String(), want)
		}
	}
}

func TestBeforeTakesTimesAndAges(t *testing.T) {
	nine := time.Date(2026, 1, 1, 9, 0, 0, 0, time.UTC)
	for value, want := range map[string]time.Time{
		"2026-01-01T09:00:00Z": nine, "2026-01-01T10:00:00+01:00": nine, "2026-01-01 09:00": nine, "2026-01-01": nine.Add(-9 * time.Hour),
		"200d": time.Now().Add(-200 * 24 * time.Hour),
	} {
		var m moment
		if err := m.Set(value); err != nil || time.Time(m).Sub(want).Abs() > 30*time.Minute {
			t.Errorf("%s is %s, %v", value, &m, err)
		}
	}
}
