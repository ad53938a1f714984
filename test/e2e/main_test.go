//go:build e2e

// Package e2e runs the plugin under a real Velero server, against real API
// servers. HyperShift's controllers are modelled, by test/model.
package e2e

import (
	"testing"

	"github.com/hcp-dr/velero-plugin-for-hypershift/test/azurite"
	"github.com/hcp-dr/velero-plugin-for-hypershift/test/cluster"
)

func TestMain(m *testing.M) {
	azurite.ServeObjectStore()
	serveOpenShiftPlugin()
	cluster.Main(m)
}
