// Package install copies the running binary into Velero's plugin folder. It is
// the image's entrypoint, since the image has no shell and no cp.
package install

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Name is the file name of the installed plugin.
const Name = "velero-plugin-for-hypershift"

// Install copies the running executable to dir/Name with mode 0755. It replaces
// an earlier copy in one step, and needs only the right to write in dir.
func Install(dir string) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding the running executable: %w", err)
	}
	if err := replace(filepath.Join(dir, Name), self); err != nil {
		return fmt.Errorf("installing the plugin in %s: %w; mount Velero's plugins volume there, writable by user %d",
			dir, err, os.Getuid())
	}
	return nil
}

func replace(target, source string) error {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()

	// Velero launches every executable in the folder, and a second copy of a
	// plugin stops it from starting. So the draft becomes executable only under
	// its final name: a process killed half-way leaves nothing that Velero runs,
	// and the init container's next attempt completes the job.
	draft, err := os.CreateTemp(filepath.Dir(target), "."+Name+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())

	_, err = io.Copy(draft, in)
	if err == nil {
		err = os.Rename(draft.Name(), target)
	}
	if err == nil {
		err = draft.Chmod(0o755)
	}
	return errors.Join(err, draft.Close())
}
