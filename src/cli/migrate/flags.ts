export interface MigrateFlags {
  readonly from: string;
  readonly fromAmqp?: string;
  readonly fromStream?: string;
  readonly fromUser: string;
  readonly fromPasswordFile?: string;
  readonly url: string;
  readonly amqp?: string;
  readonly user: string;
  readonly passwordFile?: string;
  readonly vhost?: string[];
  readonly follow?: true;
  readonly riskDeliveryLimit?: true;
  readonly onlyAmqp091?: true;
  readonly dryRun?: true;
  readonly yes?: true;
}
