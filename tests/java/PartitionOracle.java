import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.HexFormat;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;

/** Reads lines of "partition count:key in hex" and prints the partition of each. */
public class PartitionOracle {
    public static void main(String[] args) {
        new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> {
            String[] parts = line.split(":", -1);
            byte[] key = HexFormat.of().parseHex(parts[1]);
            System.out.println(BuiltInPartitioner.partitionForKey(key, Integer.parseInt(parts[0])));
        });
    }
}
