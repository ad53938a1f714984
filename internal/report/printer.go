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

// Cell is text in one colour. All text reaches the output through a Cell,
// and is cleaned on the way.
type Cell struct {
	text   string
	colour colour
}

// Page prints a report, a plan or a summary. It cleans all text, and puts one
// empty line between blocks.
type Page struct {
	Style
	shorten *strings.Replacer
	out     strings.Builder
	// titled says that the last thing printed is a title, which the next block joins.
	titled bool
}

// NewPage returns an empty page.
func NewPage(style Style) *Page { return &Page{Style: style, shorten: newShortener()} }

func (p *Page) line(cells ...Cell) {
	for _, s := range cells {
		if p.Colour && s.colour != plain {
			p.out.WriteString("\x1b[" + string(s.colour) + "m" + Clean(s.text) + "\x1b[0m")
		} else {
			p.out.WriteString(Clean(s.text))
		}
	}
	p.out.WriteByte('\n')
}

// gap separates two blocks by one empty line.
func (p *Page) gap() {
	if p.out.Len() > 0 && !strings.HasSuffix(p.out.String(), "\n\n") {
		p.line()
	}
}

func (p *Page) paragraph(indent, content string) { p.hanging(indent, indent, content) }

// hanging starts the first line with indent, and the others with rest, which is as long.
func (p *Page) hanging(indent, rest, content string) {
	lines := []string{strings.TrimRight(content, " ")}
	if p.Width > 0 {
		lines = wrap(content, p.Width-len(indent))
	}
	for _, line := range lines {
		p.line(Plain(indent + line))
		indent = rest
	}
}

// wrap breaks at spaces, but not inside a `command`, which people paste.
func wrap(content string, room int) (lines []string) {
	var current, unbroken string
	words := strings.Split(content, " ")
	for i, word := range words {
		if unbroken += word + " "; strings.Count(unbroken, "`")%2 == 1 && i < len(words)-1 {
			continue
		}
		if current != "" && width(current)+width(unbroken)-1 > room {
			lines, current = append(lines, strings.TrimRight(current, " ")), ""
		}
		current, unbroken = current+unbroken, ""
	}
	return append(lines, strings.TrimRight(current, " "))
}

// gutter is the space between two columns.
const gutter = 2

// table pads by hand, since tabwriter would count the colour codes.
func (p *Page) table(indent string, rows [][]Cell) {
	widths := columnWidths(rows)
	for _, row := range rows {
		p.row(indent, widths, row)
	}
}

func columnWidths(rows [][]Cell) []int {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], width(cell.text))
		}
	}
	return widths
}

func (p *Page) row(indent string, widths []int, row []Cell) {
	cells, pad := []Cell{Plain(indent)}, 0
	for i, cell := range row {
		if cell.text != "" {
			cells, pad = append(cells, Plain(strings.Repeat(" ", pad)), cell), 0
		}
		pad += widths[i] - width(cell.text) + gutter
	}
	p.line(cells...)
}

func width(s string) int { return utf8.RuneCountInString(Clean(s)) }

func header(titles ...string) []Cell {
	var row []Cell
	for _, title := range titles {
		row = append(row, Plain(title))
	}
	return row
}
