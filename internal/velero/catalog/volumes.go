package catalog

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"io"
)

// maxSideFileBytes leaves room for some 200,000 volumes.
const maxSideFileBytes = 256 << 20

// Volume is what Velero recorded about one volume of a backup. Velero's own
// type is internal to it.
type Volume struct {
	Namespace     string `json:"pvcNamespace"`
	Claim         string `json:"pvcName"`
	Method        string `json:"backupMethod"`
	Skipped       bool   `json:"skipped"`
	SkippedReason string `json:"skippedReason"`
	Result        string `json:"result"`

	CSI       volumeCopy `json:"csiSnapshotInfo"`
	Moved     volumeCopy `json:"snapshotDataMovementInfo"`
	Native    volumeCopy `json:"nativeSnapshotInfo"`
	PodVolume volumeCopy `json:"pvbInfo"`
}

type volumeCopy struct {
	Handle   string `json:"snapshotHandle"`
	Uploader string `json:"uploaderType"`
	Mover    string `json:"dataMover"`
}

// Handle identifies the copy of the volume's data. It is empty if there is none.
func (v Volume) Handle() string {
	for _, handle := range []string{v.Moved.Handle, v.PodVolume.Handle, v.Native.Handle, v.CSI.Handle} {
		if handle != "" && handle != "unknown" {
			return handle
		}
	}
	return ""
}

// Problem says why the backup lacks the volume's data, or is empty.
func (v Volume) Problem() string {
	switch {
	case v.Skipped:
		return "Velero skipped it (" + cmp.Or(v.SkippedReason, "no reason given") + ")"
	case v.Result == "failed":
		return "its " + cmp.Or(v.Method, "backup") + " failed"
	case v.Result != "succeeded" && v.Handle() == "":
		return "its " + cmp.Or(v.Method, "backup") + " left no snapshot"
	}
	return ""
}

// decodeSideFile reads one of the .json.gz files that lie beside a tarball.
func decodeSideFile[T any](in io.ReadCloser) (T, error) {
	defer in.Close()
	var value T
	plain, err := gzip.NewReader(in)
	if err == nil {
		err = json.NewDecoder(io.LimitReader(plain, maxSideFileBytes)).Decode(&value)
	}
	return value, err
}
