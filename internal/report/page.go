package report

import (
	"io"
	"strconv"
	"strings"
)

// Page prints a plan or a summary in the style of a report. It cleans all
// text, and puts one empty line between blocks.
type Page struct {
	printer
	// titled says that the last thing printed is a title, which the next block joins.
	titled bool
}

// NewPage returns an empty page.
func NewPage(style Style) *Page {
	return &Page{printer: printer{Style: style, shorten: newShortener()}}
}

// Cell is one field of a table.
type Cell struct{ span }

// Plain returns a cell with no colour.
func Plain(s string) Cell { return Cell{span{s, plain}} }

// Strong returns a cell for a name.
func Strong(s string) Cell { return Cell{span{s, bold}} }

// Good returns a cell for a success.
func Good(s string) Cell { return Cell{span{s, green}} }

// Caution returns a cell for a warning.
func Caution(s string) Cell { return Cell{span{s, yellow}} }

// Bad returns a cell for a failure.
func Bad(s string) Cell { return Cell{span{s, red}} }

func (p *Page) block() {
	if !p.titled {
		p.gap()
	}
	p.titled = false
}

// Title starts a section.
func (p *Page) Title(title string) {
	p.gap()
	p.line(span{title, bold})
	p.titled = true
}

// Text prints a paragraph. A `command` in it is never wrapped.
func (p *Page) Text(content string) {
	p.block()
	p.paragraph("", p.shorten.Replace(content))
}

// Steps prints a numbered list.
func (p *Page) Steps(steps ...string) {
	p.block()
	for i, step := range steps {
		number := "  " + strconv.Itoa(i+1) + ". "
		p.hanging(number, strings.Repeat(" ", len(number)), p.shorten.Replace(step))
	}
}

// Table prints rows under their titles. No row may be longer than titles.
func (p *Page) Table(titles []string, rows [][]Cell) {
	p.block()
	all := [][]span{header(titles...)}
	for _, row := range rows {
		spans := make([]span, len(row))
		for i, cell := range row {
			spans[i] = span{p.object(cell.text), cell.colour}
		}
		all = append(all, spans)
	}
	p.table("", all)
}

// Findings prints findings with their remedies, the worst first.
func (p *Page) Findings(findings Findings) {
	p.titled = false
	p.findings(findings.Sorted())
}

// Report prints a whole report.
func (p *Page) Report(r *Report) {
	p.block()
	p.report(r)
}

// Print writes the page.
func (p *Page) Print(out io.Writer) error {
	_, err := io.WriteString(out, p.out.String())
	return err
}
