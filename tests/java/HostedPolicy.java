import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Stands in for a hosted cluster, with Event Hubs' rule for names and MSK Serverless' settings. */
public class HostedPolicy implements CreateTopicPolicy {
    private static final Set<String> SETTINGS =
            Set.of("cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms");

    @Override
    public void validate(RequestMetadata topic) {
        if (topic.topic().startsWith("_")) {
            throw new PolicyViolationException("A name must begin with a letter or a digit");
        }
        for (String setting : topic.configs().keySet()) {
            if (!SETTINGS.contains(setting)) {
                throw new PolicyViolationException("This cluster does not let you set " + setting);
            }
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
