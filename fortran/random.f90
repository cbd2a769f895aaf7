!> Standard normal draws from SFC64 bits, by a ziggurat whose layers lie wholly under the density
!> (after McFarland). All but about one draw in a thousand is a table entry times a uniform.
!>
!> The bits and the normals share a file so that the generator's step is inlined.
!> Integer sums here wrap modulo 2**64: compile with -fwrapv.
module spde_random
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: lanes, stream_size, table_size, seed_stream, fill_words, build_table, fill_normals

   !> Generators that run side by side. The same at every SIMD level, so that the draws are too.
   integer(int64), parameter :: lanes = 8
   !> A stream is (lane, [a, b, c, counter], [main, spare]). Spare generators serve the rare draws,
   !> each for its own lane, so the sequence does not depend on how calls divide it.
   integer(int64), parameter :: stream_size = lanes*4*2

   integer(int64), parameter :: layers = 4096
   !> Columns of the table: a layer's width; its right edge and top; cumulative area left over.
   integer(int64), parameter :: width = 1, edge = 2, top = 3, leftover = 4
   integer(int64), parameter :: table_size = layers*4
   !> The width of the few layers that do not fit, so that their draws stand out.
   real(real64), parameter :: marker = 1.0e100_real64
   real(real64), parameter :: marked = 1.0e50_real64

contains

   pure subroutine next_word(a, b, c, counter, word)
      integer(int64), intent(inout) :: a, b, c, counter
      integer(int64), intent(out) :: word

      word = a + b + counter
      counter = counter + 1
      a = ieor(b, shiftr(b, 11))
      b = c + shiftl(c, 3)
      ! Adding the word between the halves hides the rotation, which gfortran 12 cannot vectorise.
      c = (shiftl(c, 24) + word) + shiftr(c, 40)
   end subroutine next_word

   !> Uniform on [-1, 1), from the top 52 bits.
   pure real(real64) function signed_uniform(word)
      integer(int64), intent(in) :: word

      signed_uniform = transfer(ior(shiftr(word, 12), transfer(2.0_real64, word)), 1.0_real64) &
                       - 3.0_real64
   end function signed_uniform

   !> SplitMix64's finaliser, a bijection.
   pure integer(int64) function scrambled(word)
      integer(int64), intent(in) :: word

      scrambled = ieor(word, shiftr(word, 30))*(-4658895280553007687_int64)
      scrambled = ieor(scrambled, shiftr(scrambled, 27))*(-7723592293110705685_int64)
      scrambled = ieor(scrambled, shiftr(scrambled, 31))
   end function scrambled

   !> For one key, no two generators of any replications start in the same state.
   pure subroutine seed_stream(key, replication, stream)
      integer(int64), intent(in) :: key(3), replication
      integer(int64), intent(out) :: stream(lanes, 4, 2)
      integer(int64), parameter :: warm_up = 12
      integer(int64) :: discarded(lanes, warm_up), lane, set

      do set = 1, 2
         do lane = 1, lanes
            stream(lane, 1, set) = scrambled(key(1) + replication)
            stream(lane, 2, set) = scrambled(key(2) + stream(lane, 1, set) + lane + lanes*set)
            stream(lane, 3, set) = scrambled(key(3) + stream(lane, 2, set))
            stream(lane, 4, set) = 1
         end do
         call fill_words(stream(:, :, set), warm_up, discarded)
      end do
   end subroutine seed_stream

   pure subroutine fill_words(generators, rows, words)
      integer(int64), intent(inout) :: generators(lanes, 4)
      integer(int64), intent(in) :: rows
      integer(int64), intent(out) :: words(lanes, rows)
      integer(int64) :: row, lane

      do row = 1, rows
         do lane = 1, lanes
            call next_word(generators(lane, 1), generators(lane, 2), generators(lane, 3), &
                           generators(lane, 4), words(lane, row))
         end do
      end do
   end subroutine fill_words

   !> Stack rectangles of equal area under exp(-x**2/2), x >= 0, until no more fit.
   !> Region i of what is left lies to the right of layer i; region 0 is the tail.
   pure subroutine build_table(table)
      real(real64), intent(out) :: table(0:layers - 1, 4)
      real(real64), parameter :: half_area = sqrt(acos(-1.0_real64)/2), root_two = sqrt(2.0_real64)
      real(real64), parameter :: layer_area = half_area/real(layers, real64)
      real(real64) :: x, below, previous, area, total
      integer(int64) :: i

      previous = 40
      below = 0
      total = 0
      do i = 0, layers - 1
         x = next_edge(previous, below)
         area = half_area*(erfc(x/root_two) - erfc(previous/root_two)) - (previous - x)*below
         total = total + area
         previous = x
         below = exp(-x**2/2)
         table(i, :) = [merge(x, marker, x > 0), x, below, total]
      end do
      table(:, leftover) = table(:, leftover)/total
   contains
      !> The largest x under `start` with x (exp(-x**2/2) - floor) = layer_area, or 0 if none.
      pure real(real64) function next_edge(start, floor) result(root)
         real(real64), intent(in) :: start, floor
         real(real64) :: height, last

         root = start
         do while (root > 0)
            last = root
            height = min(floor + layer_area/root, 1.0_real64)
            root = sqrt(2*abs(log(height)))
            if (root >= last) exit
         end do
      end function next_edge
   end subroutine build_table

   !> Fill z with `rows` standard normals from each lane.
   pure subroutine fill_normals(stream, table, rows, z)
      integer(int64), intent(inout) :: stream(lanes, 4, 2)
      real(real64), intent(in) :: table(0:layers - 1, 4)
      integer(int64), intent(in) :: rows
      real(real64), intent(out) :: z(lanes, rows)
      integer(int64), parameter :: span = 48
      integer(int64) :: a(lanes), b(lanes), c(lanes), counter(lanes), word, first, last, row, lane
      real(real64) :: squares(lanes)

      a = stream(:, 1, 1)
      b = stream(:, 2, 1)
      c = stream(:, 3, 1)
      counter = stream(:, 4, 1)
      do first = 1, rows, span
         last = min(first + span - 1, rows)
         squares = 0
         do row = first, last
            !$omp simd private(word)
            do lane = 1, lanes
               call next_word(a(lane), b(lane), c(lane), counter(lane), word)
               z(lane, row) = signed_uniform(word)*table(iand(word, layers - 1), width)
               squares(lane) = squares(lane) + z(lane, row)**2
            end do
         end do
         do lane = 1, lanes
            if (squares(lane) < marked) cycle
            do row = first, last
               if (abs(z(lane, row)) > marked) call draw_leftover(stream, lane, table, z(lane, row))
            end do
         end do
      end do
      stream(:, 1, 1) = a
      stream(:, 2, 1) = b
      stream(:, 3, 1) = c
      stream(:, 4, 1) = counter
   end subroutine fill_normals

   !> Replace a marked draw by one from the area that the layers leave, keeping its sign.
   pure subroutine draw_leftover(stream, lane, table, z)
      integer(int64), intent(inout) :: stream(lanes, 4, 2)
      integer(int64), intent(in) :: lane
      real(real64), intent(in) :: table(0:layers - 1, 4)
      real(real64), intent(inout) :: z
      real(real64) :: u(2), x, y
      integer(int64) :: region, stride, word, i

      ! The marked draw's own uniform is otherwise unused, so it picks the region.
      x = min(abs(z)/marker, nearest(1.0_real64, -1.0_real64))
      region = 0
      stride = layers/2
      do while (stride > 0)
         region = region + merge(stride, 0_int64, table(region + stride - 1, leftover) <= x)
         stride = stride/2
      end do
      do
         do i = 1, 2
            call next_word(stream(lane, 1, 2), stream(lane, 2, 2), stream(lane, 3, 2), &
                           stream(lane, 4, 2), word)
            u(i) = (1 - signed_uniform(word))/2
         end do
         if (region == 0) then
            ! Marsaglia's method for the tail.
            x = -log(u(1))/table(0, edge)
            y = -2*log(u(2)) - x**2
            x = x + table(0, edge)
         else
            x = table(region, edge) + u(1)*(table(region - 1, edge) - table(region, edge))
            y = table(region - 1, top) + u(2)*(table(region, top) - table(region - 1, top))
            y = exp(-x**2/2) - y
         end if
         if (y > 0) exit
      end do
      z = sign(x, z)
   end subroutine draw_leftover

end module spde_random
