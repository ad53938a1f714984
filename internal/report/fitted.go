package report

import "slices"

// leastForLast is the room that a fitted table keeps for its last column.
const leastForLast = 20

// FittedTable is Table within the page's width, and cuts nothing off. A first cell that is
// too long gets a line of its own, and the last column is wrapped. Each row has every column.
func (p *Page) FittedTable(titles []string, rows [][]Cell) {
	if p.Width == 0 {
		p.Table(titles, rows)
		return
	}
	p.block()
	rows = append([][]Cell{header(titles...)}, rows...)
	widths, last := columnWidths(rows), len(titles)-1
	room := p.Width - last*gutter
	for _, middle := range widths[1:last] {
		room -= middle
	}
	forLast := min(widths[last], leastForLast)
	widths[0] = 0
	for _, row := range rows {
		if first := width(row[0].text); first <= room-forLast {
			widths[0] = max(widths[0], first)
		}
	}
	for _, row := range rows {
		row = slices.Clone(row)
		if width(row[0].text) > widths[0] {
			p.line(row[0])
			row[0] = Cell{}
		}
		whole := row[last]
		for _, line := range wrap(whole.text, max(forLast, room-widths[0])) {
			row[last] = Cell{line, whole.colour}
			p.row("", widths, row)
			clear(row)
		}
	}
}
