package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
)

// maxAWSSession is the most that any role allows. Every role allows an hour.
const maxAWSSession = 12 * time.Hour

// awsSessions turns identities into credentials, through STS where they are roles.
type awsSessions struct {
	sts   sts.Options
	token func(ctx context.Context, file string) ([]byte, error)
}

// webToken is a web identity token, as the SDK asks for one.
type webToken []byte

func (t webToken) GetIdentityToken() ([]byte, error) { return t, nil }

// awsSessionError is a failure to get credentials, as opposed to an answer from S3.
type awsSessionError struct{ error }

func (e awsSessionError) Unwrap() error { return e.error }

// longest returns credentials that last for life, or as long as the role allows.
// STS refuses a request over the role's limit, without naming the limit.
func (s awsSessions) longest(ctx context.Context, id *awsIdentity, life time.Duration) (aws.Credentials, error) {
	length := (min(life, maxAWSSession) + time.Hour - 1).Truncate(time.Hour)
	for ; ; length -= time.Hour {
		session, err := s.provider(id, length).Retrieve(ctx)
		refusal, ok := errors.AsType[smithy.APIError](err)
		if !ok || refusal.ErrorCode() != "ValidationError" || length <= time.Hour || id.duration != 0 {
			return session, err
		}
	}
}

func (s awsSessions) provider(id *awsIdentity, length time.Duration) aws.CredentialsProvider {
	return aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		session, err := s.start(ctx, id, cmp.Or(id.duration, length))
		switch {
		case err == nil:
			return session, nil
		case id.role != "":
			err = fmt.Errorf("assuming role %s: %w", id.role, err)
		default:
			err = fmt.Errorf("found no AWS credential; set spec.credential, or this machine's AWS_PROFILE: %w", err)
		}
		return aws.Credentials{}, awsSessionError{err}
	})
}

func (s awsSessions) start(ctx context.Context, id *awsIdentity, length time.Duration) (aws.Credentials, error) {
	// The SDK's default name is 19 digits or more, and the session token grows with it.
	name := cmp.Or(id.sessionName, "velero")
	options := s.sts
	switch {
	case id.keys.HasKeys():
		return id.keys, nil
	case id.tokenFile != "":
		token, err := s.token(ctx, id.tokenFile)
		if err != nil {
			return aws.Credentials{}, err
		}
		return stscreds.NewWebIdentityRoleProvider(sts.New(options), id.role, webToken(token),
			func(o *stscreds.WebIdentityRoleOptions) {
				o.RoleSessionName, o.Duration = name, length
			}).Retrieve(ctx)
	case id.source != nil:
		options.Credentials = s.provider(id.source, time.Hour)
		return stscreds.NewAssumeRoleProvider(sts.New(options), id.role, func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName, o.Duration, o.ExternalID = name, length, optional(id.externalID)
		}).Retrieve(ctx)
	}
	machine, err := config.LoadDefaultConfig(ctx, config.WithRegion(options.Region))
	if err != nil {
		return aws.Credentials{}, err
	}
	return machine.Credentials.Retrieve(ctx)
}
