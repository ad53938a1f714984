package report

import (
	"os"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheDocsHaveEveryCodeWithItsSeverity(t *testing.T) {
	find := func(file, pattern string) [][]string {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		return regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1)
	}
	declared, documented := map[Code]Severity{}, map[Code]Severity{}
	for _, match := range find("codes.go", `Code = "(\w+)"`) {
		severity, area := Code(match[1]).Class()
		if declared[Code(match[1])] = severity; area == "" {
			t.Errorf("%s has no class", match[1])
		}
	}
	for _, match := range find("../../docs/commands.md", "(?m)^\\| `([A-Z]\\w+)` \\| (\\w+) \\|") {
		documented[Code(match[1])] = Severity(match[2])
	}
	if diff := cmp.Diff(declared, documented); diff != "" || len(declared) == 0 {
		t.Errorf("%d codes (-declared +documented):\n%s", len(declared), diff)
	}
}
