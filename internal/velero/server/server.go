// Package server serves Velero's plugin protocol.
package server

import (
	"os"

	goplugin "github.com/hashicorp/go-plugin"
	"github.com/sirupsen/logrus"
	"github.com/vmware-tanzu/velero/pkg/plugin/framework"
	biav2 "github.com/vmware-tanzu/velero/pkg/plugin/framework/backupitemaction/v2"
	"github.com/vmware-tanzu/velero/pkg/plugin/framework/common"
	riav2 "github.com/vmware-tanzu/velero/pkg/plugin/framework/restoreitemaction/v2"
	"github.com/vmware-tanzu/velero/pkg/util/logging"
	"google.golang.org/grpc"
)

// maxMessage replaces gRPC's limit of 4 MiB, which Velero's own server keeps. A
// restore sends each item twice, and JSON can swell a 1 MiB ConfigMap sixfold:
// at the default, merely being asked about such an item would lose it.
const maxMessage = 64 << 20

// StartedByVelero reports whether Velero, not a person, runs this process.
func StartedByVelero() bool {
	handshake := framework.Handshake()
	return os.Getenv(handshake.MagicCookieKey) == handshake.MagicCookieValue
}

// Server is Velero's plugin server with room for large items. It serves three
// kinds, all known to Velero 1.14, where any other stops the server from
// starting.
type Server struct {
	framework.Server
	backup  *biav2.BackupItemActionPlugin
	restore *riav2.RestoreItemActionPlugin
	delete  *framework.DeleteItemActionPlugin
}

// New returns a Server that logs at the level Velero asks for.
func New() *Server {
	log := logrus.New() // on stderr: stdout carries the handshake
	log.Level = ReadFlags(os.Args[1:]).LogLevel
	log.Formatter = &logrus.JSONFormatter{FieldMap: logrus.FieldMap{logrus.FieldKeyMsg: "@message"}, DisableTimestamp: true}
	log.AddHook((&logging.LogLocationHook{}).WithLoggerName("plugin"))
	log.AddHook(&logging.HcLogLevelHook{})
	return &Server{
		Server:  framework.NewServer(),
		backup:  biav2.NewBackupItemActionPlugin(common.ServerLogger(log)),
		restore: riav2.NewRestoreItemActionPlugin(common.ServerLogger(log)),
		delete:  framework.NewDeleteItemActionPlugin(common.ServerLogger(log)),
	}
}

// RegisterBackupItemActionV2 implements framework.Server.
func (s *Server) RegisterBackupItemActionV2(name string, initializer common.HandlerInitializer) framework.Server {
	s.backup.Register(name, initializer)
	return s
}

// RegisterRestoreItemActionV2 implements framework.Server.
func (s *Server) RegisterRestoreItemActionV2(name string, initializer common.HandlerInitializer) framework.Server {
	s.restore.Register(name, initializer)
	return s
}

// RegisterDeleteItemAction implements framework.Server.
func (s *Server) RegisterDeleteItemAction(name string, initializer common.HandlerInitializer) framework.Server {
	s.delete.Register(name, initializer)
	return s
}

// Serve returns when Velero is done with the process.
func (s *Server) Serve() {
	plugins := goplugin.PluginSet{}
	var served []framework.PluginIdentifier
	add := func(kind common.PluginKind, plugin goplugin.Plugin, names []string) {
		plugins[kind.String()] = plugin
		for _, name := range names {
			served = append(served, framework.PluginIdentifier{Command: os.Args[0], Kind: kind, Name: name})
		}
	}
	add(common.PluginKindBackupItemActionV2, s.backup, s.backup.Names())
	add(common.PluginKindRestoreItemActionV2, s.restore, s.restore.Names())
	add(common.PluginKindDeleteItemAction, s.delete, s.delete.Names())
	add(common.PluginKindPluginLister, framework.NewPluginListerPlugin(framework.NewPluginLister(served...)), nil)
	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig: framework.Handshake(),
		Plugins:         plugins,
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(maxMessage))...)
		},
	})
}
