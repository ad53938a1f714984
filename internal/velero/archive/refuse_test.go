package archive

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
)

func TestAVisitorsRefusalEndsTheReading(t *testing.T) {
	refusal := errors.New("too much")
	for _, count := range []int{1, 5 * batchItems} {
		var files []file
		for i := range count {
			files = append(files, file{fmt.Sprintf("resources/a/cluster/%d.json", i), "{}"})
		}
		visits := 0
		_, err := Read(bytes.NewReader(tarOf(t, files...)), DefaultLimits(), func(item Item) {
			visits++
			item.Refuse(refusal)
		})
		if !errors.Is(err, refusal) || visits > 2*batchItems {
			t.Errorf("%d files: got %v after %d visits", count, err, visits)
		}
	}
}
