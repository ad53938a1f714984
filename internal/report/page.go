package report

import (
	"io"
	"strconv"
	"strings"
)

// Plain returns a cell with no colour.
func Plain(s string) Cell { return Cell{s, plain} }

// Strong returns a cell for a name.
func Strong(s string) Cell { return Cell{s, bold} }

// Good returns a cell for a success.
func Good(s string) Cell { return Cell{s, green} }

// Caution returns a cell for a warning.
func Caution(s string) Cell { return Cell{s, yellow} }

// Bad returns a cell for a failure.
func Bad(s string) Cell { return Cell{s, red} }

func (p *Page) block() {
	if !p.titled {
		p.gap()
	}
	p.titled = false
}

// Title starts a section.
func (p *Page) Title(title string) {
	p.gap()
	p.line(Cell{title, bold})
	p.titled = true
}

// Text prints a paragraph. A `command` in it is never wrapped.
func (p *Page) Text(content string) {
	p.block()
	p.paragraph("", p.shorten.Replace(content))
}

// Command prints a command to paste, under a comment that a shell ignores. One that
// is too long for the page is continued on another line, between two of its parts.
func (p *Page) Command(purpose, command string, parts ...string) {
	const continued = ` \`
	p.block()
	p.line(Cell{"# " + purpose, cyan})
	for _, part := range parts {
		if p.Width > 0 && width(command+" "+part+continued) > p.Width {
			p.line(Plain(command + continued))
			command = " "
		}
		command += " " + part
	}
	p.line(Plain(command))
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
	p.table("", append([][]Cell{header(titles...)}, rows...))
}

// Findings prints findings with their remedies, the worst first.
func (p *Page) Findings(findings Findings) {
	p.titled = false
	p.findings(findings.Sorted())
}

// Print writes the page.
func (p *Page) Print(out io.Writer) error {
	_, err := io.WriteString(out, p.out.String())
	return err
}
