package main

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// driver is the node's side of a CSI driver whose volumes are folders.
type driver struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	name, folder string
}

// serveCSI answers both the kubelet's registration and its CSI calls on one socket.
func serveCSI(name, folder, socket string) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server, d := grpc.NewServer(), &driver{name: name, folder: folder}
	csi.RegisterNodeServer(server, d)
	registration.RegisterRegistrationServer(server, d)
	return server.Serve(listener)
}

func (d *driver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: d.name, SupportedVersions: []string{"1.0.0"}}, nil
}

func (*driver) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (*driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: "node"}, nil
}

func (*driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (d *driver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	err := os.Mkdir(r.TargetPath, 0o755)
	if errors.Is(err, os.ErrExist) {
		return &csi.NodePublishVolumeResponse{}, nil // it is published already
	}
	if err == nil {
		err = syscall.Mount(filepath.Join(d.folder, r.VolumeId), r.TargetPath, "", syscall.MS_BIND, "")
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(r.TargetPath))
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

func (*driver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	_ = syscall.Unmount(r.TargetPath, 0) // if it is still mounted, it cannot be removed
	if err := os.Remove(r.TargetPath); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
