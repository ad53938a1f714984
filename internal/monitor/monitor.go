// Package monitor turns check --all, and the state of each live hosted cluster,
// into Prometheus metrics.
package monitor

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/check"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/report"
	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/status"
)

// Monitor holds the metrics of its last pass that succeeded.
type Monitor struct {
	survey  check.Survey
	metrics atomic.Pointer[prometheus.Registry]
}

// New returns a Monitor that has made no pass. Give the survey a Cache if it is
// to make more than one.
func New(survey check.Survey) *Monitor {
	m, empty := &Monitor{survey: survey}, prometheus.NewRegistry()
	lastSuccess(empty)
	m.metrics.Store(empty)
	return m
}

// Pass looks at the fleet once. If it fails, the earlier metrics stay, and their
// time of last success shows how old they are.
func (m *Monitor) Pass(ctx context.Context, now time.Time) (*report.Report, error) {
	m.survey.Now = now
	m.survey.Velero.ForgetLocations()
	result, states, err := status.Look(ctx, &m.survey)
	if err != nil {
		return nil, err
	}
	m.metrics.Store(newRegistry(result, states))
	return result, nil
}

// WriteText prints the metrics in Prometheus's text format.
func (m *Monitor) WriteText(out io.Writer) error {
	families, err := m.metrics.Load().Gather()
	if err != nil {
		return err
	}
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(out, family); err != nil {
			return err
		}
	}
	return nil
}

// Handler serves /metrics and /healthz. Neither waits for a pass.
func (m *Monitor) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		promhttp.HandlerFor(m.metrics.Load(), promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
	return mux
}
