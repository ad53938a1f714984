package report

import (
	"strings"
	"unicode/utf8"
)

// Style says what the output device can do.
type Style struct {
	Colour bool
	Width  int // where to wrap; 0 for nowhere, which suits logs and grep
}

type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	red    colour = "1;31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
)

// span is text in one colour. All text reaches the output through a span,
// and is cleaned on the way.
type span struct {
	text   string
	colour colour
}

func text(s string) span { return span{text: s} }

type printer struct {
	Style
	shorten *strings.Replacer
	out     strings.Builder
}

func (p *printer) line(spans ...span) {
	for _, s := range spans {
		if p.Colour && s.colour != plain {
			p.out.WriteString("\x1b[" + string(s.colour) + "m" + Clean(s.text) + "\x1b[0m")
		} else {
			p.out.WriteString(Clean(s.text))
		}
	}
	p.out.WriteByte('\n')
}

// gap separates two blocks by one empty line.
func (p *printer) gap() {
	if p.out.Len() > 0 && !strings.HasSuffix(p.out.String(), "\n\n") {
		p.line()
	}
}

func (p *printer) paragraph(indent, content string) { p.hanging(indent, indent, content) }

// hanging wraps at spaces, but not inside a `command`, which people paste. The
// first line starts with indent, and the others with rest.
func (p *printer) hanging(indent, rest, content string) {
	current, quoted := "", false
	for word := range strings.SplitSeq(content, " ") {
		if p.Width > 0 && current != "" && !quoted && len(indent)+width(current)+width(word) > p.Width {
			p.line(text(indent + strings.TrimRight(current, " ")))
			current, indent = "", rest
		}
		current += word + " "
		quoted = quoted != (strings.Count(word, "`")%2 == 1)
	}
	p.line(text(indent + strings.TrimRight(current, " ")))
}

// table pads by hand, since tabwriter would count the colour codes.
func (p *printer) table(indent string, rows [][]span) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], width(cell.text))
		}
	}
	for _, row := range rows {
		spans, pad := []span{text(indent)}, 0
		for i, cell := range row {
			if cell.text != "" {
				spans, pad = append(spans, text(strings.Repeat(" ", pad)), cell), 0
			}
			pad += widths[i] - width(cell.text) + 2
		}
		p.line(spans...)
	}
}

func width(s string) int { return utf8.RuneCountInString(Clean(s)) }

func header(titles ...string) []span {
	var row []span
	for _, title := range titles {
		row = append(row, text(title))
	}
	return row
}
