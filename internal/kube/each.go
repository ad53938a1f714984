package kube

import (
	"cmp"

	"golang.org/x/sync/errgroup"
)

// atOnce is how many requests Each has under way. It hides their latency, and
// is too few to crowd an API server.
const atOnce = 6

// Each makes one request for each input, a few at a time. Every request is made.
// The answers are in the inputs' order, and the error is the earliest input's.
func Each[In, Out any](inputs []In, request func(In) (Out, error)) ([]Out, error) {
	answers, errs := make([]Out, len(inputs)), make([]error, len(inputs))
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, input := range inputs {
		group.Go(func() error {
			answers[i], errs[i] = request(input)
			return nil
		})
	}
	_ = group.Wait()
	return answers, cmp.Or(errs...)
}

// Do is Each for requests without an answer.
func Do[In any](inputs []In, request func(In) error) error {
	_, err := Each(inputs, func(input In) (struct{}, error) { return struct{}{}, request(input) })
	return err
}
