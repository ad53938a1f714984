package archive

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
)

func TestReadingAheadOverwritesNothingThatIsStillToBeVisited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const items = 5*batchItems + 1
		content := func(i int) string { return fmt.Sprint(i, strings.Repeat(" ", i%3*batchBytes/batchItems)) }
		broken, visited := errors.New("it breaks off"), 0
		err := readAhead(func(item Item) {
			synctest.Wait() // the reader gets as far ahead as it can
			if string(item.JSON) != content(visited) {
				t.Errorf("item %d is %.20q", visited, item.JSON)
			}
			visited++
		}, func(ahead Visitor) error {
			var reused []byte
			for i := range items {
				reused = append(reused[:0], content(i)...)
				ahead(Item{JSON: reused})
			}
			return broken
		})
		if visited != items || !errors.Is(err, broken) {
			t.Errorf("visited %d of %d items, and got %v", visited, items, err)
		}
	})
}
