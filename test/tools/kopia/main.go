// Command kopia-upload does the part of Velero's node agent that needs no
// node: with Velero's own repository and uploader code, it stores folders in a
// Kopia repository on S3, and prints the ID of each snapshot.
//
// The module also pins the kopia command, at the fork that Velero uses. Its
// versions are those of ../velero-1.18, so that the two share compiled packages.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/kopia/kopia/snapshot/upload"
	"github.com/sirupsen/logrus"
	"github.com/vmware-tanzu/velero/pkg/repository/udmrepo"
	"github.com/vmware-tanzu/velero/pkg/repository/udmrepo/service"
	"github.com/vmware-tanzu/velero/pkg/uploader"
	"github.com/vmware-tanzu/velero/pkg/uploader/kopia"
)

// request is read from standard input.
type request struct {
	Repository udmrepo.RepoOptions
	Folders    []string
}

type noProgress struct{}

func (noProgress) UpdateProgress(*uploader.Progress) {}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	var r request
	if err := json.NewDecoder(os.Stdin).Decode(&r); err != nil {
		return err
	}
	logger := logrus.New()
	repositories := service.Create(uploader.KopiaType, logger)
	if err := repositories.Create(ctx, r.Repository); err != nil {
		return err
	}
	if err := repositories.Connect(ctx, r.Repository); err != nil {
		return err
	}
	repository, err := repositories.Open(ctx, r.Repository)
	if err != nil {
		return err
	}
	for _, folder := range r.Folders {
		writer := kopia.NewShimRepo(repository)
		files := upload.NewUploader(writer)
		files.Progress = kopia.NewProgress(noProgress{}, time.Minute, logger)
		tags := map[string]string{uploader.SnapshotUploaderTag: uploader.KopiaType}
		snapshot, _, err := kopia.Backup(ctx, files, writer, folder, "", true, "", uploader.PersistentVolumeFilesystem, nil, tags, logger)
		if err != nil {
			return err
		}
		fmt.Println(snapshot.ID)
	}
	return repository.Close(ctx)
}
