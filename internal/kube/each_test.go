package kube

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachAnswersInOrderWhicheverComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers, err := Each([]int{4, 3, 2, 1}, func(seconds int) (int, error) {
			time.Sleep(time.Duration(seconds) * time.Second)
			if seconds%2 == 1 {
				return 0, fmt.Errorf("refused %d", seconds)
			}
			return seconds * 10, nil
		})
		if !slices.Equal(answers, []int{40, 0, 20, 0}) || err == nil || err.Error() != "refused 3" {
			t.Errorf("got %v and %v", answers, err)
		}
	})
}

func TestEachHasAFewRequestsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int64
		answer := make(chan error)
		go func() {
			_ = Do(make([]int, 100), func(int) error {
				begun.Add(1)
				return <-answer
			})
		}()
		synctest.Wait()
		if begun.Load() != atOnce {
			t.Errorf("%d requests are under way, want %d", begun.Load(), atOnce)
		}
		close(answer)
	})
}
