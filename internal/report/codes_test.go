package report

import (
	"os"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheDocsHaveEveryCodeWithItsSeverity(t *testing.T) {
	declared, documented := map[Code]Severity{}, map[Code]Severity{}
	for code, class := range classes {
		declared[code] = class.severity
	}
	row := regexp.MustCompile("(?m)^\\| `([A-Z]\\w+)` \\| (error|warning|notChecked|info) \\|")
	text, err := os.ReadFile("../../docs/findings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range row.FindAllStringSubmatch(string(text), -1) {
		documented[Code(match[1])] = Severity(match[2])
	}
	if diff := cmp.Diff(declared, documented); diff != "" || len(declared) == 0 {
		t.Errorf("%d codes (-declared +documented):\n%s", len(declared), diff)
	}
}
