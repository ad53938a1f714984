// Package cluster runs real etcd, kube-apiserver, Velero and S3 servers on
// loopback, for end-to-end tests, benchmarks and the demo. They stop with the
// test that started them, and die if the test program does.
//
// API servers are costly and Velero servers are cheap. So a package's tests
// share two API servers, Source and Target, and keep apart by using namespaces
// of their own. Each test starts its own Velero servers:
//
//	func TestMain(m *testing.M) { cluster.Main(m) }
//
//	func TestRoundTrip(t *testing.T) {
//		t.Parallel()
//		source, target := cluster.StartPair(t, cluster.VeleroOptions{})
//		hosted := fixture.New(fixture.Options{Namespace: cluster.Name("clusters")})
//		source.Apply(t, hosted)
//
//		backup := source.Backup(t, hosted.Backup()).Expect(t, velerov1.BackupPhaseCompleted)
//		restore := target.Restore(t, &velerov1.Restore{Spec: velerov1.RestoreSpec{BackupName: backup.Name}})
//		restore.Expect(t, velerov1.RestorePhaseCompleted)
//
//		_ = backup.Archive(t)["secrets/"+hosted.Namespace+"/"+hosted.PullSecret]
//		_ = restore.Warnings(t)
//		_ = target.Requests(t).Created() // the order of creation
//	}
//
// For different options on each side, call StartVelero on each API server with
// one Prefix. A test that backs up every namespace, lacks a CRD or needs API
// server flags calls StartAPIServer. Run with -count=1: go test's cache does
// not know that the plugin is an input.
//
// For Cluster API's own controllers, see MainWith and package cloud.
//
// These variables apply:
//
//	KUBEBUILDER_ASSETS  a folder with kube-apiserver and etcd; without it they are
//	                    installed by micromamba if that exists, else by setup-envtest
//	E2E_CRDS            a folder of real CRDs, which replace the schemaless ones
//	E2E_VELERO          1.18 (the default) or 1.14
//	E2E_RACE            1 gives every test the plugin with -race, and a race fails the test
//	E2E_TIMEOUT         bounds each wait, in place of three minutes
//
// Velero, Cluster API and the other programs are built from the modules in
// test/tools. They are kept in velero-plugin-for-hypershift under
// os.UserCacheDir, which is safe to delete.
package cluster
