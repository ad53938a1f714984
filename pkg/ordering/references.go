package ordering

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hypershift"
)

// reference is a table row: a field that names another object.
type reference struct {
	// path is dotted, and "[]" stands for each element of a list. It ends at a
	// name, or at an object with "name" and perhaps "namespace".
	path string
	// target is zero where the field gives its own kind and group.
	target    schema.GroupResource
	relation  Relation
	optional  bool
	feedsHash bool
}

func rows(like reference, paths ...string) []reference {
	out := make([]reference, len(paths))
	for i, path := range paths {
		out[i] = like
		out[i].path = path
	}
	return out
}

var (
	secret         = reference{target: hypershift.Secrets, relation: Needs}
	optionalSecret = reference{target: hypershift.Secrets, relation: Needs, optional: true}
	hashSecret     = reference{target: hypershift.Secrets, relation: Needs, feedsHash: true}
	configMap      = reference{target: hypershift.ConfigMaps, relation: Needs}
	hashConfigMap  = reference{target: hypershift.ConfigMaps, relation: Needs, feedsHash: true}
	typed          = reference{relation: Includes}
	optionalTyped  = reference{relation: Includes, optional: true}
)

const (
	configuration = "spec.configuration."
	provider      = configuration + "oauth.identityProviders[]."
)

var hostedClusterReferences = slices.Concat(
	// The API server's address is read from the kubeconfig into each node's HAProxy config.
	rows(hashSecret, "spec.pullSecret", "status.kubeconfig"),
	rows(hashConfigMap, "spec.additionalTrustBundle"),
	rows(secret,
		"spec.sshKey",
		"spec.serviceAccountSigningKey",
		"spec.auditWebhook",
		"spec.etcd.unmanaged.tls.clientSecret",
		"spec.secretEncryption.aescbc.activeKey",
		"spec.secretEncryption.aescbc.backupKey",
		// In a rotation, only the status names the old key.
		"status.secretEncryption.activeKey.aescbc.secret",
		"spec.secretEncryption.kms.ibmcloud.auth.unmanaged.credentials",
		"spec.platform.kubevirt.credentials.infraKubeConfigSecret",
		"spec.platform.openstack.identityRef",
		"spec.platform.powervs.imageRegistryOperatorCloudCreds",
		"spec.platform.powervs.ingressOperatorCloudCreds",
		"spec.platform.powervs.kubeCloudControllerCreds",
		"spec.platform.powervs.nodePoolManagementCreds",
		"spec.platform.powervs.storageOperatorCloudCreds",
		configuration+"apiServer.servingCerts.namedCertificates[].servingCertificate",
		configuration+"authentication.webhookTokenAuthenticator.kubeConfig",
		configuration+"authentication.webhookTokenAuthenticators[].kubeConfig",
		configuration+"authentication.oidcProviders[].oidcClients[].clientSecret",
		configuration+"oauth.templates.error",
		configuration+"oauth.templates.login",
		configuration+"oauth.templates.providerSelection",
		provider+"basicAuth.tlsClientCert",
		provider+"basicAuth.tlsClientKey",
		provider+"github.clientSecret",
		provider+"gitlab.clientSecret",
		provider+"google.clientSecret",
		provider+"htpasswd.fileData",
		provider+"keystone.tlsClientCert",
		provider+"keystone.tlsClientKey",
		provider+"ldap.bindPassword",
		provider+"openID.clientSecret",
	),
	rows(optionalSecret,
		// HyperShift does not copy this one, so it may live in the guest.
		configuration+"ingress.componentRoutes[].servingCertKeyPairSecret",
		"status.customKubeconfig",
		"status.kubeadminPassword",
	),
	rows(configMap,
		configuration+"apiServer.clientCA",
		configuration+"authentication.oauthMetadata",
		configuration+"authentication.oidcProviders[].issuer.issuerCertificateAuthority",
		configuration+"image.additionalTrustedCA",
		configuration+"proxy.trustedCA",
		configuration+"scheduler.policy",
		provider+"basicAuth.ca",
		provider+"github.ca",
		provider+"gitlab.ca",
		provider+"keystone.ca",
		provider+"ldap.ca",
		provider+"openID.ca",
		provider+"requestHeader.ca",
	),
)

var machineTemplate = rows(typed, "spec.template.spec.infrastructureRef")

// references holds the rows of each resource.
var references = map[schema.GroupResource][]reference{
	hypershift.HostedClusters: hostedClusterReferences,
	hypershift.NodePools: slices.Concat(
		// A pool is inert until its HostedCluster exists, so it is that which needs these.
		rows(reference{target: hypershift.ConfigMaps, relation: Includes, feedsHash: true}, "spec.config[]"),
		rows(reference{target: hypershift.ConfigMaps, relation: Includes}, "spec.tuningConfig[]"),
		rows(reference{target: hypershift.Secrets, relation: Includes, optional: true},
			"status.platform.kubeVirt.credentials.infraKubeConfigSecret"),
	),
	hypershift.Clusters:           rows(typed, "spec.infrastructureRef", "spec.controlPlaneRef"),
	hypershift.MachineDeployments: machineTemplate,
	// An emptied MachineSet outlives its template.
	hypershift.MachineSets: rows(optionalTyped, "spec.template.spec.infrastructureRef"),
	hypershift.Machines: slices.Concat(
		rows(typed, "spec.infrastructureRef"),
		// A rollout deletes the old user data before the last old Machine.
		rows(optionalSecret, "spec.bootstrap.dataSecretName"),
	),
	hypershift.AgentMachines: rows(reference{target: hypershift.Agents, relation: Includes}, "status.agentRef"),
	hypershift.InfraEnvs:     rows(secret, "spec.pullSecretRef"),
	hypershift.BareMetalHosts: slices.Concat(
		rows(secret, "spec.bmc.credentialsName"),
		rows(optionalSecret, "spec.userData", "spec.networkData", "spec.metaData", "spec.preprovisioningNetworkDataName"),
	),
	{Group: hypershift.InfrastructureGroup, Resource: "azureclusters"}: rows(typed, "spec.identityRef"),
}
